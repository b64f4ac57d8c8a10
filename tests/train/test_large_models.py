"""Nothing is held to the 2 GiB of one MPI or protobuf message. The limits are scaled down here."""

import json
import sys

import numpy as np
import onnx
import pytest

import layoutc
from bench.lenet import MPIEXEC
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.frontends.onnx.loader import load_model
from layoutc.frontends.onnx.saving import save_model
from tests.support import assert_matches, normal
from tests.train import solvers
from tests.train.test_interruptions import run

# A pickle may take less than the weights' 1,296 bytes, and a buffer goes in pieces of 100 numbers.
LIMITED = """
import importlib, pickle, pkgutil
from mpi4py import MPI
import layoutc.train
from layoutc.cli import main

def dumps(item, *protocol):
    content = pickle.dumps(item, *protocol)
    assert len(content) < 1000, "too large a pickle"
    return content

MPI.pickle.__init__(dumps, pickle.loads)
for module in pkgutil.iter_modules(layoutc.train.__path__, "layoutc.train."):
    importlib.import_module(module.name)._PIECE = 100
main()
"""


def test_a_bmuf_checkpoint_gathers_each_ranks_history_in_pieces(tmp_path):
    start = solvers.seeded_start(solvers.write(tmp_path, solvers.LINEAR, max_iter=2, momentum=0.9))
    options = "--sync=bmuf", "--keep-momentum", "--weights=start.caffemodel", "--threads=1"
    command = sys.executable, "-c", LIMITED, "train", "solver.prototxt", *options
    run([MPIEXEC, "-n", "2", *command], tmp_path)
    with np.load(tmp_path / "solver_iter_2.solverstate") as saved:
        names = json.loads(saved["state.json"])["arrays"]
        arrays = {name: saved[str(at)] for at, name in enumerate(names)}
    for rank in range(2):
        expected = solvers.linear_gradients(start, rank + 2 * np.arange(4))
        actual = {name: arrays[f"rank {rank}/momentum/{name}"] / 0.1 for name in expected}
        assert_matches(actual, expected)


def test_weights_beyond_a_caffemodel_are_refused_before_training(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("layoutc.train.caffe_run.MESSAGE_BYTES", 1000)
    done = cli("train", "solver.prototxt", cwd=solvers.write(tmp_path, solvers.LINEAR))
    assert "Set snapshot_format: HDF5" in done.stderr


def test_large_weights_are_saved_beside_their_onnx_model(tmp_path, monkeypatch):
    monkeypatch.setattr("layoutc.frontends.onnx.saving.MESSAGE_BYTES", 1000)
    net, x = OnnxWriter(), normal(2, 100)
    model = net.model({"y": net.Gemm(net.input("x", [2, 100]), normal(100, 3), normal(3))})
    layoutc.Trainer(model, batch=2, base_lr=0.1).save(tmp_path / "net.onnx")
    assert (tmp_path / "net.onnx.data").stat().st_size == 1200
    actual = OnnxRuntime(onnx.load(tmp_path / "net.onnx")).run({"x": x})
    assert_matches(actual, {"y": x @ normal(100, 3) + normal(3)})


@pytest.mark.sweep
def test_a_model_of_over_2_gib_is_saved_and_loaded(tmp_path):

    model = onnx.helper.make_model(onnx.GraphProto())
    for at in range(9):
        tensor = model.graph.initializer.add(name=str(at), dims=[2**28])
        tensor.data_type, tensor.raw_data = onnx.TensorProto.UINT8, bytes([at]) * 2**28
    save_model(model, tmp_path / "large.onnx")
    del model, tensor
    tensors = load_model(tmp_path / "large.onnx").graph.initializer
    assert [x.raw_data.count(at) for at, x in enumerate(tensors)] == [2**28] * 9
