import numpy as np
import onnx
import pytest

from bench.writer import OnnxWriter
from tests.networks.small import filters
from tests.support import cli, normal


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A folder with net.onnx, net.so, net.h and x.npy. The batch of the model is symbolic."""
    folder, net = tmp_path_factory.mktemp("built"), OnnxWriter()
    x = net.Conv(net.input("x", ["batch", 3, 9, 9]), filters(8, 3, 3, 3))
    onnx.save(net.model({"y": net.Sigmoid(x)}), folder / "net.onnx")
    np.save(folder / "x.npy", normal(1, 3, 9, 9))
    done = cli("compile", "net.onnx", "--target", "cpu", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder
