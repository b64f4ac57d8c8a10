import numpy as np
import pytest

from layoutc.ir import Arg, Builder, DType, call, interpret
from layoutc.ops import Elementwise
from tests.kernels.harness import check_candidates
from tests.support import compiled

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 3e38, -3e38]
MAGNITUDES = np.geomspace(1e-30, 200, 20_000)
SAMPLES = np.float32([*SPECIAL, *MAGNITUDES, *-MAGNITUDES, *np.linspace(-9, 9, 20_001)])


def results(target, formula, *arrays):
    builder = Builder()
    inputs = {f"x{at}": array for at, array in enumerate(arrays)}
    values = [builder.input(name, x.shape, DType.of(x.dtype)) for name, x in inputs.items()]
    graph = builder.finish({"y": builder.add(Elementwise(formula), *values)})
    actual = compiled(graph, target).model.run(inputs)["y"]
    with np.errstate(over="ignore"):
        return actual, interpret(graph, inputs)["y"].astype(actual.dtype)


@pytest.mark.parametrize("function", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sqrt"])
def test_functions_are_right_to_a_few_last_places(target, function):
    actual, expected = results(target, call(function, Arg(0)), SAMPLES)
    np.testing.assert_allclose(actual, expected, rtol=6e-7, atol=1e-44)


@pytest.mark.parametrize("total", [call("erf", Arg(0)) + 1, 1.0 + call("erf", Arg(0))])
def test_one_plus_erf_keeps_the_digits_of_its_tail(target, total):
    np.testing.assert_allclose(*results(target, total, SAMPLES), rtol=0, atol=4e-7)
    tail = np.linspace(-3, -2, 1000, dtype=np.float32)
    np.testing.assert_allclose(*results(target, total, tail), rtol=2e-4)
    assert not results(target, total, -np.geomspace(11, 1e38, 1000, dtype=np.float32))[0].any()


@pytest.mark.parametrize("exponent", [2, 3, -1, 0.5, 0.75, -1.5, 0.6, 0])
def test_powers(target, exponent):
    bases = np.float32([0, np.nan, np.inf, *np.linspace(-9, 9, 1000)])
    np.testing.assert_allclose(*results(target, call("pow", Arg(0), exponent), bases), rtol=6e-7)


def test_integer_division_rounds_toward_zero_and_never_traps(target):
    lowest = np.iinfo(np.int32).min
    dividends, divisors = np.int32([7, -7, 7, 5, lowest]), np.int32([2, 2, -2, 0, -1])
    actual, _ = results(target, Arg(0) / Arg(1), dividends, divisors)
    assert actual.tolist() == [3, -3, -3, 0, lowest]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint32])
def test_integers_wrap_around(target, dtype):
    limits, x = np.iinfo(dtype), Arg(0)
    numbers = np.random.default_rng(0).integers(limits.min, limits.max, 200, dtype)
    for wrapped in (x * (limits.max - 4), x + limits.max, 5 - x, -x):
        op = Elementwise(call("less", wrapped, limits.max // 3))
        assert check_candidates(target, op, numbers)
