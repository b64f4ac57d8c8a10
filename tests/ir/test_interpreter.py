import numpy as np
import pytest

import layoutc
from bench.peers import OnnxRuntime
from layoutc.ir import interpret
from layoutc.ops.winograd import tiles_for, transforms
from tests.networks.small import odd_network
from tests.support import assert_matches, random_inputs


def test_the_reference_agrees_with_onnxruntime():
    model = odd_network(batch=3)
    graph = layoutc.read(model)
    inputs = random_inputs(graph)
    assert_matches(interpret(graph, inputs), OnnxRuntime(model).run(inputs), 1e-5)


@pytest.mark.parametrize(("tile", "size"), [(x, n) for n in range(2, 8) for x in tiles_for(n)])
def test_winograd_matrices_give_the_correlation_exactly(tile, size):
    matrices = transforms(tile, size)
    data, taps = (
        np.array([7, -2, 5, 11, 3, -8, 1, 4][: tile + size - 1]),
        np.array([2, -3, 5, 1, -4, 6, 9][:size]),
    )
    products = (np.array(matrices.weights) @ taps) * (np.array(matrices.input) @ data)
    assert list(np.array(matrices.output) @ products) == list(np.correlate(data, taps))
