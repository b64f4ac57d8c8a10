"""Pooling, reductions and data movement, in every layout."""

import itertools

import numpy as np
import pytest

from layoutc.codegen.cpu.emit.llvm import object_code
from layoutc.codegen.kernel.routine import Routine
from layoutc.errors import BuildError
from layoutc.ir import Arg, Builder, DType, Layout, TensorType, call
from layoutc.ops import (
    LRN,
    Accumulate,
    Concat,
    Dimshuffle,
    Elementwise,
    MatMul,
    Moments,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Slice,
    Softmax,
    Window,
)
from tests.kernels.harness import CPUS, check_candidates
from tests.support import compiled, normal

SHAPE = (3, 19, 10, 21)
NONE = (0, 0)

OPS = [
    Pool.spatial("max", [Window(3, 2, pads=(1, 1))] * 2),
    Pool.spatial("max", [Window(2, 1, 3), Window(5, pads=(2, 2))]),
    Pool.spatial("mean", [Window(3, pads=(1, 1))] * 2),
    Pool.spatial("mean", [Window(3, 2, pads=(1, 2))] * 2, counted=((1, 1), (1, 1))),
    LRN((1, 5, 1, 1), 0.1, 2.0, 0.75),
    LRN((1, 1, 3, 4), 0.1, 1.0, 0.6),
    Reduce((2, 3), "mean"),
    Reduce((1,), "max"),
    Reduce((0, 3), "min"),
    Reduce((0, 1, 2, 3), "sum"),
    Moments((0, 2, 3)),
    Softmax((1,)),
    Softmax((2, 3)),
    Pad((NONE, (3, 2), (0, 1), (9, 4)), 1.5),
    Slice((2, 3, 9, 1), (-1, 1, -2, 2), (2, 11, 4, 10)),
    Reshape((3, 19, 210)),
    Dimshuffle((0, 2, 3, 1)),
]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.mnemonic)
def test_op(target, op):
    assert check_candidates(target, op, normal(*SHAPE), each=8)


@pytest.mark.parametrize("target", CPUS, ids=lambda cpu: f"{cpu.machine.lanes} lanes")
@pytest.mark.parametrize("op", [OPS[0], Softmax((1,))], ids=lambda op: op.mnemonic)
def test_other_vector_widths(target, op):
    assert check_candidates(target, op, normal(*SHAPE))


@pytest.mark.parametrize("op", [OPS[0], Reduce((1,), "max"), Elementwise(call("max", Arg(0), 0))])
def test_a_maximum_keeps_nan(target, op):
    data = normal(*SHAPE)
    data.flat[::97] = np.nan
    assert check_candidates(target, op, data)


@pytest.mark.parametrize("axis", range(4))
def test_concat(target, axis):
    parts = [normal(*SHAPE[:axis], size, *SHAPE[axis + 1 :]) for size in (16, 3, 9)]
    assert check_candidates(target, Concat(axis), *parts)


def test_broadcasting(target):
    operands = normal(*SHAPE), normal(1, 19, 1, 1), normal(3, 1, 10, 1), normal(1, 1, 1, 21)
    assert check_candidates(target, Elementwise(Arg(0) * Arg(1) + Arg(2) - Arg(3)), *operands)


def test_a_long_sum_does_not_drift(target):
    data = np.full((1, 1 << 22), 0.1, np.float32)
    assert check_candidates(target, Reduce((1,), "mean"), data, tolerance=1e-6)


LONG = 1 << 16  # in float32, a sum of so many 0.1s is 6e-4 off


@pytest.mark.parametrize(
    ("op", "shapes", "value"),
    [
        (Accumulate(1, "sum"), [(2, LONG)], 0.1),
        (Accumulate(0, "product"), [(LONG, 3)], 1.0001),
        (Reduce((0,), "product"), [(LONG, 3)], 1.0001),
        (Pool.spatial("mean", [Window(257), Window(255)]), [(1, 1, 257, 256)], 0.1),
        (MatMul(), [(2, LONG + 3), (LONG + 3, 3)], 0.3),
    ],
    ids=lambda op: getattr(op, "mnemonic", ""),
)
def test_no_other_long_sum_drifts(target, op, shapes, value):
    operands = [np.full(shape, value, np.float32) for shape in shapes]
    assert check_candidates(target, op, *operands, each=1, tolerance=3e-5)


def test_every_permutation(target):
    builder, data = Builder(), normal(9, 17, 3, 20)
    x, perms = builder.input("x", data.shape), list(itertools.permutations(range(4)))
    graph = builder.finish({str(perm): builder.add(Dimshuffle(perm), x) for perm in perms})
    results = compiled(graph, target).model.run({"x": data})
    assert all(np.array_equal(results[str(perm)], data.transpose(perm)) for perm in perms)


@pytest.mark.parametrize("target", CPUS, ids=lambda cpu: f"{cpu.machine.lanes} lanes")
@pytest.mark.parametrize(("start", "step"), [(3, -1), (15, -1), (19, -1), (30, -2), (47, -4)])
def test_a_slice_backward_through_blocks(target, start, step):
    op = Slice((0, start, 0, 0), (1, step, 1, 1), (1, start // -step + 1, 2, 3))
    assert check_candidates(target, op, normal(1, 48, 2, 3), each=8)


def test_slices_that_differ_only_in_their_start_share_a_kernel(target):
    builder, data = Builder(), normal(6, 40)
    x = builder.input("x", data.shape)
    rows = {str(at): builder.add(Slice((at, 8), (1, 1), (1, 32)), x) for at in range(6)}
    result = compiled(builder.finish(rows), target)
    symbols = target.emitter.symbols(step.launch for step in result.program.steps)
    assert (len(symbols), len(set(symbols.values()))) == (6, 1)
    for name, row in result.model.run({"x": data}).items():
        assert np.array_equal(row[0], data[int(name), 8:])


def test_an_index_that_tvm_would_get_wrong_is_refused():
    routine = Routine(*[[TensorType(DType.f32, (1, 8, 2), Layout.parse("NCW4c"))]] * 2)
    with routine.launch() as code, code.tasks(1), code.loop(2) as x:
        for at in code.vectors(4, 4):
            routine.outputs[0].store(code, (0, at, x), routine.inputs[0][0, 3 - at, x])
    with pytest.raises(BuildError, match="backward"):
        object_code(routine.launches[0].function, "kernel", CPUS[0].machine)
