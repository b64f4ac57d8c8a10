"""Fold `(x - mean) / deviation` on an input into the convolution that reads it.

layoutc compile model.onnx --pass fold_normalisation.py:pipeline
"""

from dataclasses import replace

import numpy as np

from layoutc.extend import (
    STANDARD,
    Arg,
    Conv,
    Elementwise,
    Node,
    Replacement,
    Rewriter,
    Value,
    rule,
)

NORMALISATION = Elementwise((Arg(0) - Arg(1)) / Arg(2))


@rule
def fold_normalisation(node: Node, rewriter: Rewriter) -> Replacement:
    match node:
        case Node(Conv(groups=1) as conv, (Value(Node(op, (x, mean, deviation))), weights, *rest)):
            constants = [v.constant for v in (mean, deviation, weights) if v.constant is not None]
            if op != NORMALISATION or len(constants) < 3 or deviation.type.size != x.shape[1]:
                return None
            filters = rewriter.constant(constants[2] / constants[1], weights.type.dtype)
            # Padding is zeros after the mean is taken off, so near the edges fewer taps see the
            # mean. What they add up to is the convolution of an image of means, which folds.
            means = rewriter.constant(np.broadcast_to(constants[0], (1, *x.shape[1:])))
            offsets = rewriter.add(replace(conv, epilogue=Arg(0)), means, filters)
            own = [Arg(1 + at) for at in range(len(rest))]
            epilogue = conv.epilogue.substitute([Arg(0) - Arg(1 + len(rest)), *own])
            return rewriter.add(replace(conv, epilogue=epilogue), x, filters, *rest, offsets)
    return None


# By then the subtraction and the division are one formula.
pipeline = STANDARD.after("fuse-elementwise", fold_normalisation)
