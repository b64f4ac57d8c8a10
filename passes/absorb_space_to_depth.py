from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import Node, Value
from layoutc.ir.binding import symbols_in
from layoutc.ops import Concat, Conv, Slice
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class AbsorbSpaceToDepth(Rule):
    """Make a conv over the stacked phases of an image a strided one over the image itself.

    YOLO's Focus layer is so: four slices, a concat and a 3×3 conv become a 6×6 one at stride 2.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not isinstance(op := node.op, Conv) or node.algorithm:
            return None
        data, weights, *extras = node.inputs
        if op.groups > 1 or max(op.dilations) > 1 or weights.constant is None:
            return None
        if not (rewriter.has_one_reader(data) and (slices := _phases(data))):
            return None
        image, steps = data.node.inputs[0].node.inputs[0], slices[0].steps[2:]
        sizes = np.multiply(weights.shape[2:], steps)
        filters = np.empty((weights.shape[0], image.shape[1], *sizes), weights.constant.dtype)
        for phase, own in zip(slices, np.split(weights.constant, len(slices), 1), strict=True):
            filters[:, :, *map(slice, phase.starts[2:], sizes, steps)] = own
        strided = replace(
            op,
            strides=tuple(stride * step for stride, step in zip(op.strides, steps, strict=True)),
            pads=tuple((a * step, b * step) for (a, b), step in zip(op.pads, steps, strict=True)),
        )
        for part in (data, *data.node.inputs):
            rewriter.credit(part.node)
        return rewriter.node(strided, [image, rewriter.constant(filters), *extras]).outputs


def _phases(value: Value) -> list[Slice]:
    """The slices that it stacks along the channels, if they are each phase of one image once."""
    parts = [part.node for part in value.node.inputs]
    slices = [part.op for part in parts if isinstance(part.op, Slice)]
    if value.node.op != Concat(1) or len(slices) < len(parts) or symbols_in(tuple(parts)):
        return []
    (image,), steps, shape = parts[0].inputs, slices[0].steps, slices[0].shape
    if steps[:2] != (1, 1) or tuple(np.multiply(shape, steps)) != image.shape:
        return []
    expected = [Slice(starts, steps, shape) for starts in np.ndindex(steps)]
    is_each_once = sorted(slices, key=lambda x: x.starts) == expected
    return slices if is_each_once and all(part.inputs == (image,) for part in parts) else []
