import os

import numpy as np
import onnx
import pytest

from bench.writer import OnnxWriter
from tests.networks.small import filters, odd_network
from tests.support import cli, compiled, normal, restricted


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:sm_80", marks=pytest.mark.sweep)])
def test_two_compiles_give_the_same_bytes(tmp_path, name):
    libraries = []
    for seed in "12":
        (folder := tmp_path / (seed * int(seed))).mkdir()
        onnx.save(odd_network(batch=1), folder / "net.onnx")
        environment = os.environ | {"PYTHONHASHSEED": seed, "LAYOUTC_CACHE": str(folder)}
        cli("compile", "net.onnx", "--target", name, cwd=folder, env=environment, check=True)
        libraries.append((folder / "net.so").read_bytes())
    assert libraries[0] == libraries[1]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("algorithm", "reach"), [("direct", 1), ("winograd", 7)])
def test_what_is_not_finite_spreads_as_far_as_the_manual_says(algorithm, reach, value):
    net, x = OnnxWriter(), normal(2, 16, 30, 30)
    y = net.Relu(net.Conv(net.input("x", x.shape), np.abs(filters(16, 16, 3, 3)), pads=[1] * 4))
    x[0, 3, 14, 14] = value
    result = compiled(net.model({"y": y}), restricted(algorithm)).model.run({"x": x})["y"]
    assert not np.isfinite(result[0, :, 14, 14]).any()
    result[0, :, 14 - reach : 15 + reach, 14 - reach : 15 + reach] = 0
    assert np.isfinite(result).all()
