"""Attention as one kernel."""

import numpy as np
import pytest

from bench.writer import OnnxWriter
from layoutc.ir import Arg
from layoutc.ops import Attention
from tests.kernels.harness import CPUS, check_candidates, names
from tests.support import assert_matches_onnxruntime, normal

SWEEP = pytest.mark.sweep


@pytest.mark.parametrize("target", [*(pytest.param(x, marks=SWEEP) for x in CPUS[:2]), CPUS[2]])
def test_sizes_that_divide_nothing_shared_keys_and_a_mask(target):
    mask = np.where(normal(2, 1, 1, 149) > 0, 0, -np.inf).astype(np.float32)
    operands = normal(2, 3, 29, 11), normal(2, 1, 11, 149), normal(1, 3, 149, 37), mask
    algorithms = check_candidates(target, Attention(Arg(0) * 0.3 + Arg(1)), *operands, each=2)
    assert names(algorithms) == {"attention", "flash_attention"}


@pytest.mark.parametrize("zeroes_nan", [False, True])
def test_whole_blocks_of_keys_are_masked_and_some_queries_see_none(zeroes_nan):
    """The running maximum then starts at minus infinity, and later rises by far."""
    mask = np.tile(np.linspace(0, 300, 330, dtype=np.float32), (19, 1))
    mask[:9, :200] = mask[9:14, 100:] = mask[14] = -np.inf
    op = Attention(Arg(0) + Arg(1), zeroes_nan=zeroes_nan)
    operands = normal(19, 8), normal(8, 330), normal(330, 9), mask
    with np.errstate(invalid="ignore"):
        algorithms = check_candidates(CPUS[1], op, *operands)
    assert "flash_attention" in names(algorithms)


@pytest.mark.parametrize("returns_weights", [False, True])
def test_it_is_chosen_unless_the_weights_are_needed(returns_weights):
    net = OnnxWriter()
    x = net.Reshape(net.input("x", [1, 200, 64]), np.int64([1, 200, 2, 32]))
    heads, keys = (net.Transpose(x, perm=perm) for perm in ([0, 2, 1, 3], [0, 2, 3, 1]))
    weights = net.Softmax(net.Div(net.MatMul(heads, keys), np.float32(30)))
    outputs = {"y": net.MatMul(weights, heads)} | ({"weights": weights} if returns_weights else {})
    algorithms = assert_matches_onnxruntime(net.model(outputs)).algorithms
    assert ("flash_attention" in algorithms) != returns_weights
