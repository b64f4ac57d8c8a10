"""The benchmark for real GPUs, as far as it goes without one."""

import os
import subprocess
import sys
import tarfile

import pytest

from bench.gpu import pack, report
from bench.gpu.networks import NETWORKS
from layoutc.ir import interpret
from tests import standin
from tests.support import assert_matches, normal


@pytest.mark.sweep
def test_the_archive_checks_itself_with_weights_made_from_seeds(tmp_path):
    choice = "--target cuda:sm_80 --networks resnet18 --precisions fp16 --batches 1"
    pack.main([str(tmp_path / "gpu.tar.gz"), *choice.split()])
    assert (tmp_path / "gpu.tar.gz").stat().st_size < 5e6
    with tarfile.open(tmp_path / "gpu.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    environment = {"LD_LIBRARY_PATH": standin.library_path().parent, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "bench.gpu.run", "--check-only"],
        cwd=tmp_path / "layoutc-gpu",
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert "6 of 6 are right" in done.stdout, done.stdout + done.stderr[-500:]
    assert " tvm" not in done.stderr
    assert " onnx" not in done.stderr


@pytest.mark.sweep
@pytest.mark.parametrize("name", NETWORKS)
def test_the_pytorch_peer_computes_the_same_network(name):
    torch = pytest.importorskip("torch")
    from bench.gpu.torch_peer import as_function

    graph, x = NETWORKS[name](1), normal(1, 3, 224, 224)
    actual = as_function(graph, "cpu", is_half=False, channels_last=True)(torch.from_numpy(x))
    assert_matches({"logits": actual.numpy()}, interpret(graph, {"x": x}))


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
@pytest.mark.parametrize("name", ["resnet50", "vgg19"])
def test_no_kernel_of_the_report_falls_short(driver, tmp_path, name, precision):
    rows = list(report.rows(name, precision, "sm_80", tmp_path))
    assert len(rows) >= 9
    assert [str(row) for row in rows if row.falls_short(precision)] == []
