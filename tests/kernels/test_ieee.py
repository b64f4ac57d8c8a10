"""NaN, infinities and signed zeros: no identity of real numbers may be used on floats."""

import itertools
import math
import random

import numpy as np
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.ir import Arg, Builder, DType, call, interpret
from layoutc.ir.scalars import SCALARS
from layoutc.ops import Elementwise, MatMul, Resample, TopK
from tests.kernels.harness import assert_close, check_candidates
from tests.support import compiled, normal

SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -1.0, 0.5, 49.0, 2.0**30]
X, Y = Arg(0), Arg(1)


def less(a, b):
    return call("less", a, b)


def at_most(a, b):
    return call("less_equal", a, b)


def negated(condition):
    return call("invert", condition)


IDENTITIES = [
    call("select", call("equal", X, X), X, 0.0),
    negated(less(X, 1.0)),
    negated(at_most(X, Y)),
    negated(call("equal", X, Y)),
    at_most(X, X),
    call("bit_or", less(X, Y), at_most(Y, X)),
    call("bit_or", less(X, Y), less(Y, X)),
    call("bit_xor", less(X, Y), at_most(Y, X)),
    call("select", less(X, Y), 1.0, call("select", at_most(Y, X), X, 3.0)),
    call("bool", X),
    X - X,
    X + Y - Y,
    X * 0.0,
    X * -0.0,
    X + 0.0,
    0.0 - X,
    0.0 / X,
    X / X,
    X / -0.0,
    call("floor", X / 49.0),
    call("isnan", call("div", 0.0, 0.0)),
    call("pow", X, 0.5),
    call("pow", X, -0.5),
]


def step_by_step(formula, dtype, arrays):
    """Each operation rounded to its own type, as IEEE 754 has it."""

    def apply(term, _, operands):
        return SCALARS[term.function].reference(*operands)

    def literal(value, dtype):
        return np.full(len(arrays[0]), value, dtype.numpy)

    with np.errstate(all="ignore"):
        return formula.fold([dtype] * 2, arrays, literal, apply)


def check_formulas(target, formulas, dtype):
    x, y = np.array(list(itertools.product(SPECIAL, repeat=2)), dtype.numpy).T.copy()
    builder = Builder()
    inputs = [builder.input(name, x.shape, dtype) for name in "xy"]
    graph = builder.finish({repr(f): builder.add(Elementwise(f), *inputs) for f in formulas})
    results = compiled(graph, target).model.run({"x": x, "y": y})
    for formula in formulas:
        actual, expected = results[repr(formula)], step_by_step(formula, dtype, [x, y])
        np.testing.assert_allclose(actual, expected, rtol=2e-7, err_msg=repr(formula))
        zeros = expected == 0
        assert (np.signbit(actual) == np.signbit(expected))[zeros].all(), formula


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64], ids=str)
def test_identities_of_real_numbers_are_not_used(target, dtype):
    check_formulas(target, IDENTITIES, dtype)


def random_number(rng, depth):
    """Only sums are drawn beside products by literals that are exact, so fusing changes nothing."""
    if not depth:
        return rng.choice([X, Y])
    a, b = random_number(rng, depth - 1), random_number(rng, rng.randrange(depth))
    literal = rng.choice(SPECIAL[:8])
    return rng.choice(
        [
            *(a + b, a - b, a * literal, a / b, literal / a, a + literal, literal - a, -a),
            call(rng.choice(["abs", "floor", "sqrt"]), a),
            call("select", random_condition(rng, depth - 1), a, rng.choice([b, literal])),
        ]
    )


def random_condition(rng, depth):
    if not depth or rng.random() < 0.3:
        a, b = random_number(rng, depth), rng.choice([X, Y, *SPECIAL[:6]])
        compared = call(rng.choice(["equal", "less", "less_equal"]), *rng.sample([a, b], 2))
        return rng.choice([compared] * 4 + [call("isnan", a), call("bool", a)])
    a, b = (random_condition(rng, depth - 1) for _ in range(2))
    return rng.choice([negated(a), call(rng.choice(["bit_and", "bit_or", "equal"]), a, b)])


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.sweep) for n in range(1, 20))]
)
def test_random_formulas(target, seed):
    rng = random.Random(seed)
    formulas = [draw(rng, 3) for draw in (random_number, random_condition) for _ in range(10)]
    check_formulas(target, formulas, DType.f32)


def test_an_epilogue_scrubs_nan(target):
    data = normal(5, 8)
    data[1, 2] = np.nan
    op = MatMul(epilogue=call("select", call("equal", X, X), X, 0.0))
    assert check_candidates(target, op, data, normal(8, 20), each=1)


def test_top_k_takes_the_earlier_of_two_nans(target):
    data = normal(6, 40)
    data.flat[::3] = np.nan
    assert check_candidates(target, TopK(1, 9, largest=True), data)


def test_a_tap_without_weight_is_not_read(target):
    data = np.float32([[1, np.inf, 3]])
    indices, weights = np.int64([[0, 1], [0, 1]]), np.float32([[1, 0], [0.5, 0.5]])
    op = Resample(1)
    assert op.evaluate([data, indices, weights], ())[0].tolist() == [[1, np.inf]]
    assert check_candidates(target, op, data, indices, weights)


def test_a_float64_scalar_keeps_its_digits(target):
    builder = Builder()
    x = builder.input("x", (3,), DType.f64)
    scalars = [builder.constant(np.array([number])) for number in (0.1, 1e300)]
    graph = builder.finish({"y": builder.add(Elementwise(X * Y * Arg(2)), x, *scalars)})
    actual = compiled(graph, target).model.run({"x": np.ones(3)})["y"]
    assert actual.tolist() == [0.1 * 1e300] * 3


def scattered(data, weights, strides, dilations):
    """A transposed convolution by its definition: each pixel adds a copy of the filter."""
    axes = list(zip(data.shape[2:], weights.shape[2:], strides, dilations, strict=True))
    sizes = [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in axes]
    result = np.zeros((len(data), weights.shape[1], *sizes))
    for tap in np.ndindex(weights.shape[2:]):
        where = [
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, (n, _, s, d) in zip(tap, axes, strict=True)
        ]
        result[:, :, *where] += np.einsum("ni...,io->no...", data, weights[:, :, *tap])
    return result


@pytest.mark.parametrize(
    ("kernel", "strides", "dilations"),
    [
        ((3, 3), (2, 2), (1, 1)),
        ((4, 5), (2, 3), (1, 1)),
        ((1, 2), (2, 3), (1, 1)),
        ((3, 3), (1, 2), (2, 2)),
        ((4, 5), (3, 4), (2, 6)),
    ],
)
def test_a_transposed_convolution_keeps_an_infinity_within_its_reach(kernel, strides, dilations):
    data, weights, bias = normal(2, 3, 4, 5), normal(3, 2, *kernel), normal(2)
    data[0, 1, 1, 2] = np.inf
    net = OnnxWriter(opset=18)
    x = net.input("x", data.shape)
    y = net.ConvTranspose(x, weights, bias, strides=strides, dilations=dilations)
    graph = layoutc.read(net.model({"y": y}))
    expected = scattered(data, weights, strides, dilations) + bias[:, None, None]
    assert not np.isnan(expected).any()
    for actual in (
        interpret(graph, {"x": data}),
        compiled(graph, winograd=False).model.run({"x": data}),
    ):
        assert_close(actual["y"], expected, 1e-5, kernel)
