"""Winograd beyond 3×3, Strassen and the fast inner product: right, whatever the scales."""

import numpy as np
import pytest

import layoutc
from bench.candidates import Fixed, Trial, sampled
from bench.writer import OnnxWriter
from layoutc.compiler import Compiler
from layoutc.ir import Arg, call, from_text, interpret, to_text
from layoutc.ops import Conv, MatMul
from tests.kernels.harness import CPUS, ZEN, assert_close, check_candidates, names
from tests.kernels.test_contractions import RESIDUAL, conv
from tests.support import normal

FAST_PRODUCTS = pytest.mark.parametrize("algorithm", ["strassen", "fip"])
GELU = Arg(0) * (call("erf", Arg(0) * 0.1) + 1)


def only(*wanted, each=1):
    return lambda offered: sampled(each)([x for x in offered if x.algorithm.name in wanted])


def offered(op, data, weights):
    trial = Trial.of(ZEN, op, [data, weights], sampled(1))
    return names(x.algorithm for x in trial.candidates)


def product(algorithm, data, weights):
    with np.errstate(invalid="ignore"):
        trial = Trial.of(ZEN, MatMul(), [data, Fixed(weights)], only(algorithm))
    (result,) = trial.load(ZEN).run(trial.inputs).values()
    return result


@pytest.mark.parametrize(
    ("op", "data", "weights"),
    [
        pytest.param(conv(stride=2, pad=(3, 2)), (1, 3, 23, 21), (20, 3, 7, 7), id="stem"),
        pytest.param(conv(stride=2, pad=(1, 1)), (2, 16, 12, 9), (16, 16, 3, 3), id="stride 2"),
        pytest.param(conv(stride=4), (1, 3, 31, 40), (16, 3, 11, 11), id="stride 4"),
        pytest.param(
            Conv((1, 1), ((0, 0), (3, 3)), (1, 1)), (1, 16, 5, 17), (16, 16, 1, 7), id="1×7"
        ),
        pytest.param(
            Conv((1, 1), ((1, 1), (0, 0)), (1, 1)), (1, 16, 9, 5), (19, 16, 3, 1), id="3×1"
        ),
        pytest.param(conv(1, pad=(2, 2)), (2, 16, 41), (16, 16, 5), id="1-D"),
        pytest.param(conv(pad=(3, 3), dilation=3), (1, 16, 14, 11), (16, 16, 3, 3), id="dilated"),
    ],
)
def test_winograd_takes_it(op, data, weights):
    choose = only("winograd", "fused_winograd", "staged_winograd")
    assert check_candidates(CPUS[1], op, normal(*data), Fixed(normal(*weights)), choose=choose)


@FAST_PRODUCTS
def test_an_odd_count_of_rows_a_partial_panel_and_epilogues(algorithm):
    choose, weights = only(algorithm, each=2), Fixed(normal(75, 32, 3, 3))
    op, extras = conv(stride=2, pad=(1, 1), epilogue=RESIDUAL), (1, 75, 5, 7)
    operands = normal(1, 32, 9, 13), weights, Fixed(normal(1, 75, 1, 1)), normal(*extras)
    assert check_candidates(ZEN, op, *operands, choose=choose)
    operands = normal(3, 11, 96), Fixed(normal(1, 96, 128))
    assert check_candidates(ZEN, MatMul(epilogue=GELU), *operands, choose=choose)


def test_fast_inner_products_within_winograd():
    wanted = {"fip_fused_winograd", "fip_staged_winograd"}
    operands = normal(2, 32, 11, 13), Fixed(normal(48, 32, 3, 3))
    algorithms = check_candidates(ZEN, conv(pad=(1, 1)), *operands, choose=only(*wanted, each=2))
    assert names(algorithms) == wanted


@FAST_PRODUCTS
def test_each_result_is_right_on_its_own_scale(algorithm):
    """Rows, columns and channels differ by powers of ten that are far beyond float32's digits."""
    rows, channels, columns = (10 ** (4 * normal(size)) for size in (37, 128, 80))
    data = np.abs(normal(37, 128)) * rows[:, None] * channels
    weights = normal(128, 80) / channels[:, None] * columns
    expected = data.astype(np.float64) @ weights
    scales = np.outer(rows.astype(np.float64), columns)
    assert_close(product(algorithm, data, weights) / scales, expected / scales, 3e-6, algorithm)


@FAST_PRODUCTS
def test_zeros_stay_exact_and_a_bad_row_spoils_no_other(algorithm):
    data, weights = normal(40, 64), normal(64, 64)
    data[3], data[8, 5], data[13, 60], weights[:, 7] = 0, np.nan, np.inf, 0
    result, is_sound = product(algorithm, data, weights), np.isfinite(data).all(axis=1)
    assert not np.isfinite(result[~is_sound]).any()
    assert not result[3].any() and not result[is_sound, 7].any()
    assert_close(result[is_sound], data[is_sound] @ weights, 3e-6, algorithm)


@pytest.mark.parametrize(
    "weights",
    [
        pytest.param(Fixed(np.eye(64, dtype=np.float32)), id="selecting"),
        pytest.param(Fixed(np.kron(np.eye(2, dtype=np.float32), normal(32, 32))), id="blocks"),
        pytest.param(Fixed(np.where(normal(64, 64) > 3, np.inf, normal(64, 64))), id="infinite"),
        pytest.param(normal(64, 64), id="computed"),
    ],
)
def test_weights_that_do_not_suit_are_multiplied_as_usual(weights):
    with np.errstate(invalid="ignore"):
        assert offered(MatMul(), normal(40, 64), weights) == {"dense"}


@FAST_PRODUCTS
def test_prepared_weights_go_through_text_and_the_interpreter(algorithm):
    operands = normal(1, 32, 7, 7), Fixed(normal(70, 32, 2, 2))
    trial, weights = Trial.of(ZEN, conv(), operands, only(algorithm)), {}
    graph = from_text(to_text(trial.graph, weights), weights)
    for name, actual in interpret(graph, trial.inputs).items():
        assert_close(actual, trial.expected[name], 1e-6, algorithm)


@pytest.mark.parametrize(("fewest", "is_offered"), [(1, False), (128, True)])
def test_strassen_is_not_offered_where_a_run_may_have_few_rows(fewest, is_offered):
    net = OnnxWriter()
    model = net.model({"y": net.MatMul(net.input("x", [1, "rows", 512]), normal(512, 512))})
    graph = layoutc.read(model, shapes={"rows": (fewest, 512)})
    offered = [x.algorithm for own in Compiler(CPUS[1]).select.offers(graph).values() for x in own]
    assert ("strassen" in names(offered)) == is_offered
