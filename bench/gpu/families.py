"""Small problems for each family of kernels, with sizes that divide nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bench.candidates import Fixed
from layoutc import ops
from layoutc.codegen import Target
from layoutc.ir import Arg, Array, Builder, DType, Graph, Node, Op, Shape, Value, call
from layoutc.passes import FoldConstants, Select
from layoutc.passes.selection import Candidate, Choices

_HALVES = {"fp16": (DType.f16, True), "bf16": (DType.bf16, "bf16")}  # and `mixed` for each
_BREADTH = 100  # so that schedules for large problems are offered for these small ones
_PADS, _ONES = ((1, 1),) * 2, (1, 1)
_RELU = call("max", Arg(0) + Arg(1), 0)


def _is_any(algorithm: str) -> bool:
    return True


def _is_winograd(algorithm: str) -> bool:
    return "winograd" in algorithm


def _is_gemm(algorithm: str) -> bool:
    return not _is_winograd(algorithm) and algorithm != "depthwise"


@dataclass(frozen=True)
class Problem:
    """The first `factors` of its operands are stored in the precision's own dtype."""

    name: str
    op: Op
    operands: Sequence[Array | Fixed]
    factors: int = 0
    accepts: Callable[[str], bool] = _is_any


def _normal(*shape: int) -> Array:
    """With few distinct values, to keep the archive small, but values that use all their bits."""
    values = np.random.default_rng([*shape]).standard_normal(shape, np.float32)
    return np.round(values * 7) / 7


def _convs(mixed: Any) -> Iterator[Problem]:
    def conv(name: str, channels: int, side: int = 11, stride: int = 1, **options: Any) -> Problem:
        op = ops.Conv((stride,) * 2, _PADS, _ONES, epilogue=_RELU, mixed=mixed, **options)
        weights = Fixed(_normal(72, channels // op.groups, 3, 3))
        operands = _normal(2, channels, side, side + 2), weights, Fixed(_normal(1, 72, 1, 1))
        is_thin = channels // op.groups < 4
        return Problem(name, op, operands, 2, _is_any if is_thin else _is_gemm)

    yield conv("conv", 64)
    yield conv("stem", 3, stride=2)
    yield conv("statistics", 16, statistics=True)
    yield conv("depthwise", 72, groups=72)
    yield conv("split-K", 512, side=3)
    uneven = ops.Conv((2, 1), ((0, 2), (3, 1)), (1, 2), mixed=mixed)
    operands = _normal(3, 64, 9, 10), Fixed(_normal(40, 64, 2, 3))
    yield Problem("strided and dilated", uneven, operands, 2, _is_gemm)


def _winograd(mixed: Any) -> Iterator[Problem]:
    op = ops.Conv(_ONES, _PADS, _ONES, epilogue=_RELU, mixed=mixed)
    data, weights, bias = _normal(2, 48, 11, 13), _normal(40, 48, 3, 3), Fixed(_normal(1, 40, 1, 1))
    yield Problem("conv", op, (data, Fixed(weights), bias), 2, _is_winograd)
    yield Problem("computed weights", op, (data, weights, bias), 2, "winograd".__eq__)


def _gradients(mixed: Any) -> Iterator[Problem]:
    """As `ExpandGradients` writes them: convs over the batch."""
    op = ops.Conv(_ONES, _PADS, _ONES, mixed=mixed)
    yield Problem("filters", op, (_normal(24, 3, 11, 13), _normal(40, 3, 11, 13)), factors=2)


def _matmuls(mixed: Any) -> Iterator[Problem]:
    op = ops.MatMul(mixed=mixed)
    yield Problem("batched", op, (_normal(2, 50, 264), _normal(2, 264, 72)), factors=2)
    yield Problem("split-K", op, (_normal(21, 4104), Fixed(_normal(4104, 40))), factors=2)
    yield Problem("one row", op, (_normal(1, 264), Fixed(_normal(264, 70))), factors=2)


def _attention(mixed: Any) -> Iterator[Problem]:
    op = ops.Attention(Arg(0) * 0.125 + Arg(1), mixed=mixed)
    for name, m, n, head in ("attention", 77, 149, 64), ("decoding", 1, 520, 40):
        mask = np.where(_normal(1, 1, m, n) > -1, 0, -np.inf).astype(np.float32)
        operands = _normal(1, 2, m, head), _normal(1, 2, head, n), _normal(1, 2, n, head), mask
        yield Problem(name, op, operands, factors=3)


def _integers(mixed: Any) -> Iterator[Problem]:
    random, real = np.random.default_rng(0), call("f32", Arg(0))

    def operands(data: Shape, weights: Shape, most: int = 127) -> tuple[Array, Fixed]:
        dtype = np.int8 if most < 128 else np.int16
        levels = random.integers(-most, most + 1, weights, dtype)
        return random.integers(0, 256, data, np.uint8), Fixed(levels)

    conv = ops.IntegerConv(_ONES, _PADS, _ONES, epilogue=real, zero=3)
    image, filters = (2, 44, 11, 13), (72, 44, 3, 3)
    yield Problem("conv", conv, operands(image, filters))
    yield Problem("nine bits", conv, operands(image, filters, most=255))
    yield Problem("depthwise", replace(conv, groups=44), operands(image, (44, 1, 3, 3)))
    yield Problem("matmul", ops.IntegerMatMul(epilogue=real), operands((50, 264), (264, 72)))
    signs = (
        random.integers(-1, 2, image, np.int8),
        Fixed(2 * random.integers(0, 2, filters, np.int8) - 1),
    )
    yield Problem("binary", replace(conv, zero=None, binary=True), signs)


def _reductions(mixed: Any) -> Iterator[Problem]:
    for op in (
        ops.Accumulate(1, "sum"),
        ops.LRN((1, 5, 1, 1), 0.1, 2.0, 0.75),
        ops.Moments((0, 2, 3)),
        ops.Pool.spatial("max", [ops.Window(3, 2, pads=(1, 1))] * 2),
        ops.Reduce((2, 3), "mean"),
        ops.Softmax((1,)),
        ops.TopK(3, 5, True),
    ):
        yield Problem(op.mnemonic, op, [_normal(3, 20, 10, 21)])
    centred = Arg(0) - Arg(1)
    norm = ops.Normalisation(2, (Arg(0), centred * centred), centred / call("sqrt", Arg(2)))
    yield Problem("layer norm", norm, [_normal(3, 7, 776)])
    step = ops.Recurrence(9, (0,), (0,), (call("tanh", Arg(1) + Arg(2)),))
    operands = Fixed(_normal(1, 37, 37) / 6), _normal(1, 3, 37), _normal(9, 3, 37)
    yield Problem("recurrence", step, operands)


def _movement(mixed: Any) -> Iterator[Problem]:
    image, places = _normal(3, 20, 10, 21), np.random.default_rng(0).integers(10, size=(17, 4))
    rows, window = places.reshape(1, 1, -1, 1), (1, 1, 2, 2)
    unpool = ops.Unpool(window, window, (1,) * 4, ((0, 0),) * 4, (3, 20, 21, 42))
    problems: list[tuple[Any, ...]] = [
        (ops.Elementwise(call("tanh", Arg(0))), image),
        (ops.Dimshuffle((0, 3, 1, 2)), image),
        (ops.Pad(((0, 0), (4, 0), (0, 1), (2, 3))), image),
        (ops.Concat(1), image, _normal(3, 7, 10, 21)),
        (ops.CheckIndex(10), places - 5),
        (ops.Gather((2,)), image, rows),
        (ops.Resample(2), image, Fixed(places), Fixed(_normal(17, 4))),
        (ops.Scatter((2,), "add"), image, _normal(3, 20, rows.size, 21), rows),
        (unpool, image),
    ]
    for op, *operands in problems:
        yield Problem(op.mnemonic, op, operands)


def _detection(mixed: Any) -> Iterator[Problem]:
    corners = np.round(8 * _normal(2, 1, 270, 2))
    boxes = np.concatenate([corners, corners + np.round(5 + _normal(270, 2))], -1)
    operands = boxes, _normal(2, 3, 270), np.array(0.25, np.float32)
    yield Problem("nms", ops.NonMaxSuppression(70), operands)
    regions = _normal(2, 20, 7, 9), 3 * abs(_normal(11, 4)), np.arange(11) % 2
    yield Problem("roi_align", ops.RoiAlign("mean", (3, 2), 0), regions)
    yield Problem("partition", ops.Partition(), [_normal(3, 11_003) > 0.3])


# Only these depend on the precision.
PRODUCTS = {
    "conv": _convs,
    "matmul": _matmuls,
    "winograd": _winograd,
    "attention": _attention,
    "gradient": _gradients,
}
FAMILIES = PRODUCTS | {
    "integer": _integers,
    "reduction": _reductions,
    "movement": _movement,
    "detection": _detection,
}


def family_graph(
    name: str, target: Target, precision: str, each: int
) -> tuple[Graph, dict[str, Array]]:
    """A selected graph that solves each problem `each` times by every algorithm, and its inputs.

    An output is named after its problem and its candidate.
    """
    dtype, mixed = _HALVES.get(precision, (DType.f32, False))
    builder, inputs, choices = Builder(), {}, Choices(breadth=1 if each == 1 else _BREADTH)
    plan: dict[Node, Candidate] = {}
    outputs: dict[str, Value] = {}

    def operand(label: str, given: Array | Fixed, is_factor: bool) -> Value:
        if isinstance(given, Fixed):
            return builder.constant(given.array, dtype if is_factor else None)
        inputs[label] = given
        value = builder.input(label, given.shape, DType.of(given.dtype))
        if not (is_factor and dtype.is_half):
            return value
        cast = builder.node(ops.Elementwise(call(str(dtype), Arg(0))), [value])
        plan[cast] = target.kernels.candidates(cast, Choices("nchw"))[0]
        return cast.output

    for problem in FAMILIES[name](mixed):
        values = [
            operand(f"{problem.name} {at}", x, at < problem.factors)
            for at, x in enumerate(problem.operands)
        ]
        offered = target.kernels.candidates(builder.node(problem.op, values), choices)
        accepted = [x for x in offered if problem.accepts(x.algorithm.name)]
        if target.kernels.machine.has_wgmma:  # the rest are checked for sm_90
            accepted = [x for x in accepted if "wgmma" in x.algorithm.name]
        for candidate in _sample(accepted, each):
            plan[node := builder.node(problem.op, values)] = candidate
            layouts = " ".join(map(str, (*candidate.inputs, *candidate.outputs)))
            for value in node.outputs:
                label = f"{problem.name} by {candidate.algorithm} in {layouts}"
                outputs[f"{label}, output {len(outputs)}"] = value
    graph = builder.finish(outputs).pruned()
    selected = FoldConstants()(Select(target.kernels).apply(graph, plan))
    return selected, {label: inputs[label] for label in selected.inputs}


def _sample(candidates: Sequence[Candidate], each: int) -> Iterator[Candidate]:
    """Of each algorithm and Winograd tile, the cheapest, and then those that differ the most."""
    kinds = defaultdict(list)
    for candidate in sorted(candidates, key=lambda x: x.cost):
        kinds[candidate.algorithm.name, candidate.op].append(candidate)
    for own in kinds.values():
        unseen = {candidate: _traits(candidate) for candidate in own}
        for _ in range(min(each, len(unseen))):
            chosen = max(unseen, key=lambda x: len(unseen[x]))
            seen = unseen.pop(chosen)
            unseen = {candidate: traits - seen for candidate, traits in unseen.items()}
            yield chosen


def _traits(candidate: Candidate) -> set[object]:
    """Its layouts count as one, or they would outweigh the schedule."""
    return {*candidate.algorithm.parameters, (candidate.inputs, candidate.outputs)}
