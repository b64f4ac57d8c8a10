from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from layoutc.ir import Arg, Builder, DType, Formula, Graph, Node, Op, Value, call
from layoutc.ops import Concat, Contraction, Dimshuffle, Elementwise, Pad, Pool, Reshape, Slice
from layoutc.ops.axes import is_broadcast

# Their results lie within the range of their inputs.
_MOVERS = (Concat, Dimshuffle, Pad, Pool, Reshape, Slice)

# Below this, a tensor's largest weights are too near float16's subnormals to keep their digits.
_SMALLEST_PEAK = 2.0**-12


@dataclass(frozen=True)
class StoreHalves:
    """Have convs and matmuls multiply in float16, and store in float16 what they read.

    Formulas still compute in float32. What a reduction, a softmax or the caller reads stays in
    float32, and so does a layer whose weights float16 cannot hold. `dtype` may be bfloat16 instead.
    If it `keeps_updates`, so does all that goes into a result element by element, as a weight does
    into its next value.
    """

    dtype: DType = DType.f16
    keeps_updates: bool = False

    def __call__(self, graph: Graph) -> Graph:
        if any(node.algorithm for node in graph.nodes):  # as a selected graph's text can be given
            return graph
        half = self.dtype
        mixed = {node for node in graph.nodes if _can_mix(node, half)}
        kept = _updating(graph) if self.keeps_updates else set(graph.outputs.values())
        halves, builder = _halves(graph, mixed, kept), Builder()
        new: dict[Value, Value] = {}

        @cache
        def halved(value: Value) -> Value:
            if value.type.dtype is half:
                return value
            return builder.add(Elementwise(call(str(half), Arg(0))), value)

        for node in graph.nodes:
            builder.sources, inputs = node.sources, [new[value] for value in node.inputs]
            op: Op = node.op
            rounding = half if node.outputs[0] in halves else None
            if isinstance(op, Elementwise):
                op = Elementwise(_adapted(op.formula, [], node.inputs, halves, rounding))
            elif isinstance(op, Contraction) and node in mixed:
                epilogue = _adapted(op.epilogue, [Arg(0)], node.inputs[2:], halves, rounding)
                op = replace(op, epilogue=epilogue, mixed=True if half is DType.f16 else "bf16")
                if inputs[1].constant is not None:
                    inputs[1] = halved(inputs[1])
            elif rounding:
                inputs = list(map(halved, inputs))
            new.update(zip(node.outputs, builder.node(op, inputs).outputs, strict=True))
        return builder.finish({name: new[value] for name, value in graph.outputs.items()})


def _can_mix(node: Node, half: DType) -> bool:
    if not isinstance(node.op, Contraction) or node.op.mixed:
        return False
    if half is DType.bf16:  # which has the range of float32
        return node.types[0].dtype is DType.f32
    constants = (x.constant for x in node.inputs[:2] if x.constant is not None)
    return node.types[0].dtype is DType.f32 and all(
        _SMALLEST_PEAK <= max(x.max(), -x.min()) <= np.finfo(np.float16).max for x in constants
    )


def _updating(graph: Graph) -> set[Value]:
    values = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if node.outputs[0] in values and isinstance(node.op, (Contraction, Elementwise, *_MOVERS)):
            values.update(node.inputs[2:] if isinstance(node.op, Contraction) else node.inputs)
    return values


def _halves(graph: Graph, mixed: set[Node], kept: set[Value]) -> set[Value]:
    """The values that some reader wants in 16 bits, and that all the others can take so."""
    halves: set[Value] = set()

    def wants(reader: Node, value: Value) -> bool:
        if reader in mixed:
            return value in reader.inputs[:2] or not is_broadcast(
                value.shape, reader.types[0].shape
            )
        return isinstance(reader.op, _MOVERS) and reader.outputs[0] in halves

    for node in reversed(graph.nodes):
        value, readers = node.outputs[0], graph.readers[node.outputs[0]]
        can_round = node in mixed or isinstance(node.op, (Elementwise, *_MOVERS))
        if (
            can_round
            and [type.dtype for type in node.types] == [DType.f32]
            and value not in kept
            and any(wants(reader, value) for reader in readers)
            and all(wants(x, value) or x in mixed or isinstance(x.op, Elementwise) for x in readers)
        ):
            halves.add(value)
    return halves


def _adapted(
    formula: Formula,
    leading: list[Formula],
    operands: tuple[Value, ...],
    halves: set[Value],
    rounding: DType | None,
) -> Formula:
    widened = [
        call("f32", Arg(at)) if value in halves else Arg(at)
        for at, value in enumerate(operands, len(leading))
    ]
    formula = formula.substitute([*leading, *widened])
    return call(str(rounding), formula) if rounding else formula
