"""One op for each family of kernels, with sizes that divide nothing."""

from collections.abc import Iterator, Sequence

import numpy as np

from bench.candidates import Fixed
from layoutc import ops
from layoutc.codegen import Precision
from layoutc.ir import Arg, Array, Op, call

Family = tuple[str, Op, Sequence[Array | Fixed]]


def families(precision: Precision) -> Iterator[Family]:
    """Only products depend on the precision, so the rest come with fp32 alone."""
    random, mixed = np.random.default_rng(0), precision == "fp16"

    def normal(*shape: int, is_factor: bool = False) -> Array:
        return random.standard_normal(shape).astype("f2" if mixed and is_factor else "f4")

    def conv(name: str, inputs: int, groups: int = 1, statistics: bool = False) -> Family:
        relu = call("max", Arg(0) + Arg(1), 0)
        op = ops.Conv((1, 1), ((1, 1),) * 2, (1, 1), groups, statistics, epilogue=relu, mixed=mixed)
        weights = Fixed(normal(40, inputs // groups, 3, 3, is_factor=True))
        return (
            name,
            op,
            (normal(2, inputs, 11, 13, is_factor=True), weights, Fixed(normal(1, 40, 1, 1))),
        )

    yield from (conv("conv", 48), conv("stem", 3), conv("statistics", 16, statistics=True))
    yield conv("depthwise", 40, groups=40)
    yield "matmul", ops.MatMul(mixed=mixed), (normal(2, 50, 264), normal(2, 264, 70))
    if precision != "fp32":
        return
    image, places = normal(3, 20, 10, 21), random.integers(10, size=(17, 4))
    for op in (
        ops.Accumulate(1, "sum"),
        ops.Elementwise(call("tanh", Arg(0))),
        ops.LRN((1, 5, 1, 1), 0.1, 2.0, 0.75),
        ops.Moments((0, 2, 3)),
        ops.Pad(((0, 0), (4, 0), (0, 1), (2, 3))),
        ops.Pool.spatial("max", [ops.Window(3, 2, pads=(1, 1))] * 2),
        ops.Reduce((2, 3), "mean"),
        ops.Softmax((1,)),
        ops.TopK(3, 5, True),
    ):
        yield op.mnemonic, op, [image]
    yield "concat", ops.Concat(1), (image, normal(3, 7, 10, 21))
    yield "check_index", ops.CheckIndex(10), [places - 5]
    yield "gather", ops.Gather((2,)), (image, places.reshape(1, 1, -1, 1))
    yield "resample", ops.Resample(2), (image, Fixed(places), Fixed(normal(17, 4)))
    step = ops.Recurrence(9, (0,), (0,), (call("tanh", Arg(1) + Arg(2)),))
    yield "recurrence", step, (Fixed(normal(1, 37, 37) / 6), normal(1, 3, 37), normal(9, 3, 37))
