import numpy as np
import pytest

import layoutc
from bench.peers import OnnxRuntime
from layoutc.ir import interpret
from layoutc.ops.winograd import POINTS, transforms
from tests.networks.small import odd_network
from tests.support import assert_matches, random_inputs


def test_the_reference_agrees_with_onnxruntime():
    model = odd_network(batch=3)
    graph = layoutc.read(model)
    inputs = random_inputs(graph)
    assert_matches(interpret(graph, inputs), OnnxRuntime(model).run(inputs), 1e-5)


@pytest.mark.parametrize("tile", POINTS)
def test_winograd_matrices_give_the_correlation_exactly(tile):
    matrices = transforms(tile)
    data, taps = np.array([7, -2, 5, 11, 3, -8, 1, 4][: tile + 2]), np.array([2, -3, 5])
    products = (np.array(matrices.weights) @ taps) * (np.array(matrices.input) @ data)
    assert list(np.array(matrices.output) @ products) == list(np.correlate(data, taps))
