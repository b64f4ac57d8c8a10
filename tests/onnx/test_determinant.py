import numpy as np
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.ir import interpret
from tests.support import assert_matches, compiled, normal


def determinants(batch, rows):
    net = OnnxWriter()
    return net.model({"y": net.Det(net.input("x", [batch, rows, rows]))})


def awkward(rows):
    """A plain matrix, one that needs its rows swapped, and two that are singular."""
    x = normal(4, rows, rows)
    x[1] *= np.eye(rows)[::-1]
    x[2, :, 0] = x[3] = 0
    return x


@pytest.mark.parametrize("rows", [1, 2, 3, 8])
def test_determinants_agree_with_numpy(rows):
    graph, x = layoutc.read(determinants("n", rows), shapes={"n": (1, 9)}), awkward(rows)
    assert np.allclose(interpret(graph, {"x": x})["y"], np.linalg.det(x.astype(float)), atol=0)


def test_determinants_compile(target):
    model, x = compiled(determinants(4, 3), target).model, awkward(3)
    assert_matches(model.run({"x": x}), {"y": np.linalg.det(x)})
