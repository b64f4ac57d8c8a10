"""The kernels that only training uses, and state that is written in place."""

import numpy as np
import pytest

from layoutc.codegen import BatchAxes, Bundle, Entry, Variant, target_named
from layoutc.codegen.plan.arena import end_to_end
from layoutc.compiler import Compiler
from layoutc.ir import Arg, Builder, DType, TensorType
from layoutc.ops import (
    Conv,
    Dimshuffle,
    Elementwise,
    FilterGradient,
    MatMul,
    PoolWithPlaces,
    Sums,
    Unpool,
    Window,
)
from layoutc.passes import ExpandGradients
from layoutc.train.engine import loaded
from layoutc.train.resources import Resources
from tests.kernels.harness import CPUS, check_candidates, names
from tests.networks.small import filters
from tests.passes.checks import assert_keeps, assert_rewrites
from tests.support import assert_matches, normal

ONES = (1, 1)


@pytest.mark.parametrize(
    ("cpu", "data", "outputs", "size", "stride", "pad", "groups"),
    [
        (2, (3, 70, 13, 11), 80, 3, 1, 1, 1),
        (1, (2, 32, 9, 30), 48, 5, 1, 2, 2),
        (0, (5, 19, 23, 6), 21, 3, 1, 0, 1),
        (2, (3, 3, 37, 29), 20, 7, 2, 3, 1),
        (1, (4, 35, 8, 9), 35, 3, 2, 1, 35),
        (2, (4, 80, 3, 3), 16, 1, 1, 0, 1),
    ],
)
def test_filter_gradients(cpu, data, outputs, size, stride, pad, groups):
    op = FilterGradient(
        (size, size), (stride, stride), ((pad, pad),) * 2, ONES, groups, epilogue=Arg(0) + Arg(1)
    )
    shape = outputs, data[1] // groups, size, size
    operands = normal(*data), normal(*op.forward.product_shape(data, shape), seed=1), normal(*shape)
    used = names(check_candidates(CPUS[cpu], op, *operands, each=3))
    assert ("winograd_gradient" in used) == (stride == 1 and size > 1)


def test_winograd_takes_computed_weights(target):
    op = Conv(ONES, ((1, 1),) * 2, ONES)
    used = names(check_candidates(target, op, normal(2, 48, 9, 7), filters(32, 48, 3, 3), each=1))
    assert {"winograd", "fused_winograd"} <= used


@pytest.mark.parametrize("cpu", CPUS)
def test_a_large_computed_matrix_is_read_in_slabs(cpu):
    depth = 960
    columns = cpu.machine.l2_bytes // (4 * depth) + 7
    assert check_candidates(cpu, MatMul(), normal(37, depth), normal(depth, columns), each=6)


@pytest.mark.parametrize("windows", [[Window(3, 2, pads=(1, 1))] * 2, [Window(2, 3, 2), Window(5)]])
def test_pooling_with_places_and_its_gradient(target, windows):
    pool, x = PoolWithPlaces.spatial("max", windows), normal(2, 19, 10, 21).round()
    assert check_candidates(target, pool, x, each=8)
    pooled, places = pool.evaluate([x], ())
    op = Unpool(pool.sizes, pool.strides, pool.dilations, pool.pads, x.shape)
    assert check_candidates(target, op, normal(*pooled.shape), places, each=8)
    assert check_candidates(target, op, normal(*pooled.shape), each=2)


@pytest.mark.parametrize("axes", [(2, 3), (0,), (1,)])
def test_sums(axes):
    op, x = Sums(axes, (Arg(1), Arg(1) * (Arg(2) - Arg(0)))), normal(3, 19, 10, 21)
    assert check_candidates(target_named("cpu"), op, normal(1, 19, 1, 1), x, x + 1, each=8)


def test_a_filter_gradient_expands_to_a_conv():
    inputs = """
        %0 = input() {name='x'} : f32[2,3,8]
        %1 = input() {name='g'} : f32[2,4,3]"""
    after = f"""{inputs}
        %2 = dimshuffle(%0) {{perm=(1, 0, 2)}} : f32[3,2,8]
        %3 = dimshuffle(%1) {{perm=(1, 0, 2)}} : f32[4,2,3]
        %4 = conv(%2, %3) {{strides=(1,), pads=((0, 0),), dilations=(2,)}} : f32[3,4,4]
        %5 = slice(%4) {{starts=(0, 0, 0), steps=(1, 1, 1), shape=(3, 4, 3)}} : f32[3,4,3]
        %6 = dimshuffle(%5) {{perm=(1, 0, 2)}} : f32[4,3,3]
        output 'y' = %6"""
    window = "sizes=(3,), strides=(2,), pads=((0, 0),), dilations=(1,)"
    before = f"""{inputs}
        %2 = filter_gradient(%0, %1) {{{window}}} : f32[4,3,3]
        output 'y' = %2"""
    assert_rewrites(ExpandGradients(), before, after)
    assert_keeps(ExpandGradients(), after)


def test_every_reader_sees_the_old_state(target):
    net = Builder()
    a, b, c, d, e = (net.input(name, (40, 40)) for name in "abcde")
    new = {
        "a": net.add(Elementwise(Arg(0) + Arg(1)), a, b),  # each of these two waits for the other
        "b": net.add(Elementwise(Arg(0) - Arg(1)), a, b),
        "c": net.add(MatMul(), c, c),
        "d": net.add(Elementwise(Arg(0) * Arg(1)), d, net.add(Dimshuffle((1, 0)), d)),
        "e": net.add(Elementwise(Arg(0) * 2), e),
    }
    graph = net.finish(new | {"late": net.add(MatMul(), new["e"], e), "old": a})
    state = dict.fromkeys(new, TensorType.plain(DType.f32, (40, 40)))
    program = Compiler(target).program(graph, end_to_end({k: x.nbytes for k, x in state.items()}))
    bundle = Bundle([Entry("step", 1, program)], BatchAxes(why_fixed="it trains"), state=state)
    library = loaded(Variant(bundle, target.emitter), Resources(Compiler(target)))
    a, b, c, d, e = values = [normal(40, 40, seed=seed) for seed in range(5)]
    for name, value in zip(state, values, strict=True):
        library.write(name, value)
    assert_matches(library.call("step", {}), {"late": 2 * e @ e, "old": a})
    expected = dict(zip(state, (a + b, a - b, c @ c, d * d.T, 2 * e), strict=True))
    assert_matches({name: library.read(name) for name in state}, expected)
    assert np.array_equal(library.call("step", {})["old"], a + b)
