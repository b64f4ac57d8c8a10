"""The benchmark for real GPUs, as far as it goes without one."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tarfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from bench.gpu import agenda, build, pack, session, tables
from bench.gpu.architectures import ARCHITECTURES, SMALL_ARCHITECTURES
from bench.gpu.cases import HOPPER, Case, Skipped, two_images
from bench.gpu.families import family_graph
from bench.gpu.measure import Machine, measure
from bench.gpu.networks import as_onnx
from bench.gpu.results import Results
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES
from layoutc.caching import keep_caches
from layoutc.codegen import target_named
from layoutc.codegen.cuda.target import KERNELS
from layoutc.compiler import Compiler
from tests import standin
from tests.support import assert_matches

ROOT = Path(__file__).parents[2]
STANDIN = Machine(0, is_standin=True)


def cases_for(target, *arguments):
    agenda.add_options(parser := argparse.ArgumentParser(), list(TOLERANCES))
    return agenda.agenda(target, parser.parse_args(arguments))


def run_through(module, output, *arguments, cwd=ROOT, **environment):
    command = sys.executable, "-m", module, "--output", output, "--minutes", "30", *arguments
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    return done, json.loads((output / "results.json").read_text())["cases"]


def test_every_kernel_has_a_check():
    checked = set()
    for case in cases_for("cuda:sm_90", "kernels-*-fp32-sm_90", "kernels-*-fp16-sm_90*"):
        target = target_named(case.target, case.precision)
        if case.name == build.DECODER:
            compiler = Compiler(target)
            graph = compiler.optimised(keep_caches(build.decoder()[1]).graph, compiler.select)
        else:
            graph, _ = family_graph(case.name, target, case.precision, each=1)
        checked |= {node.algorithm.name for node in graph.nodes if node.algorithm}
    assert {kernel.name for kernel in KERNELS} - checked == set()


def test_the_agenda_suits_the_gpu():
    def checked(target):
        return {(x.architecture, x.precision) for x in cases_for(target, "kernels-conv-*")}

    turing, ampere = {("sm_75", x) for x in ("fp16", "fp32")}, {("sm_80", x) for x in TOLERANCES}
    assert checked("cuda:sm_75") == turing
    assert checked("cuda:sm_80") == turing | ampere
    assert checked("cuda") - turing - ampere == {("sm_90a", x) for x in ("tf32", "fp16", "bf16")}
    assert len(cases_for("cuda:sm_89", "layoutc-*")) == len(cases_for("cuda", "cuDNN-*")) == 20


def test_a_wrong_kernel_is_named(driver, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "nice", lambda _: None)
    case = Case("kernels", build.DECODER, "fp32", "cuda:sm_80")
    list(build.build(case, tmp_path, is_weightless=False))
    assert [*measure(case, tmp_path, STANDIN)][-1]["wrong"] == []
    arrays = dict(np.load(case.file(tmp_path, ".npz")))
    arrays["2 output y"].flat[-1] += 0.1
    np.savez(case.file(tmp_path, ".npz"), **arrays)
    assert [*measure(case, tmp_path, STANDIN)][-1]["wrong"] == ["y"]
    with pytest.raises(Skipped, match="not a Hopper"):
        measure(Case("kernels", "conv", "fp16", HOPPER), tmp_path, STANDIN)


def misbehaving(case, folder, machine):
    yield {}
    yield {"error": 0.0}
    if case.name == "hangs":
        time.sleep(600)
    if case.name == "crashes":
        os._exit(3)
    if case.name == "raises":
        raise RuntimeError("a sticky error")


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_case_that_hangs_or_dies_loses_no_other(driver, tmp_path, monkeypatch):
    forks = multiprocessing.get_context("fork")  # which know these patches
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: forks)
    monkeypatch.setattr(session, "worker_count", lambda: 1)
    monkeypatch.setattr(session, "measure", misbehaving)
    monkeypatch.setattr(session, "_STANDIN_SLOWNESS", 0.2)
    cases = [Case("kernels", name, "fp32") for name in ("hangs", "crashes", "raises", "works")]
    results = Results(cases, STANDIN, tmp_path)
    session.Session(tmp_path, STANDIN, results, time.monotonic() + 300).run(cases)
    assert (tmp_path / "results.md").read_text().splitlines()[-4:] == [
        "| kernels-hangs-fp32 | FAILED; it hung; error 0.0e+00 |",
        "| kernels-crashes-fp32 | FAILED; the process died with status 3; error 0.0e+00 |",
        "| kernels-raises-fp32 | FAILED; RuntimeError: a sticky error; error 0.0e+00 |",
        "| kernels-works-fp32 | done; error 0.0e+00 |",
    ]
    assert results.has_faults

    results = Results(cases, STANDIN, tmp_path)
    session.Session(tmp_path, STANDIN, results, time.monotonic()).run(cases)
    assert "4 not reached in time" in results.summary()


def test_the_table_has_means_of_only_what_was_timed():
    def timed(ms, error=0):
        return {"status": "done", "ms": ms, "error": error}

    ours, theirs = partial(Case, "layoutc", target="cuda:sm_89"), partial(Case, "cuDNN")
    outcomes = {
        ours("a", "fp16", batch=1): timed(1),
        theirs("a", "fp16", batch=1): timed(2),
        ours("a", "fp16", batch=32): timed(1),
        theirs("a", "fp16", batch=32): timed(8, error=0.5),
        ours("b", "fp16", batch=1): {"status": "wrong", "error": 1},
        theirs("b", "fp16", batch=1): timed(3),
    }
    assert tables.speed(outcomes, {"name": "L4", "is_standin": False}).splitlines()[2:8] == [
        "| Network | Batch | Precision | layoutc sm_89 | cuDNN | sm_89 over cuDNN |",
        "| --- | --- | --- | --- | --- | --- |",
        "| a | 1 | fp16 | 1.000 | 2.000 | 2.00× |",
        "| a | 32 | fp16 | 1.000 | 8.000 † | 8.00× |",
        "| b | 1 | fp16 | WRONG | 3.000 |  |",
        "| Geometric mean |  | fp16 |  |  | **4.00× (2 of 3)** |",
    ]


def test_a_full_archive_leaves_out_the_largest_of_the_corpus():
    large, small = Case("corpus", "large", "fp32"), Case("corpus", "small", "fp32")
    sizes = {large: 30, small: 10, Case("kernels", "conv", "fp32"): 40}
    assert list(pack.beyond(75, sizes)) == [large]
    assert list(pack.beyond(80, sizes)) == []


def test_one_small_network_runs_through(tmp_path):
    _, (case,) = run_through("bench.gpu", tmp_path, "--standin", "layoutc-vgg19-*-fp32-*")
    assert case["status"] == "done"
    assert all(x["ms"] > 0 and x["estimated_cycles"] > 0 for x in case["layers"])
    for name in ("results.md", "layers.md"):
        assert (tmp_path / name).read_text().startswith("**THESE ARE NOT TIMES.**")


@pytest.mark.sweep
@pytest.mark.timeout(2000)
def test_the_whole_command_runs_through(tmp_path):
    pytest.importorskip("torch")
    _, cases = run_through("bench.gpu", tmp_path, "--standin")
    assert {x["status"] for x in cases} == {"done", "skipped"}
    timed = [x for x in cases if x["kind"] in ("layoutc", "cuDNN")]
    assert all(x["ms"] > 0 and x["error"] <= TOLERANCES[x["precision"]] for x in timed)


@pytest.mark.sweep
def test_the_archive_checks_itself_with_weights_made_from_seeds(tmp_path):
    choice = "--target cuda:sm_80 layoutc-resnet18-1-fp16-* kernels-decoder-*"
    pack.main([str(archive := tmp_path / "gpu.tar.xz"), *choice.split()])
    assert archive.stat().st_size < 1e6
    with tarfile.open(archive) as file:
        file.extractall(tmp_path, filter="data")
    done, cases = run_through(
        "bench.gpu.run",
        tmp_path,
        cwd=tmp_path / "layoutc-gpu",
        LD_LIBRARY_PATH=str(standin.library_path().parent),
        PYTHONPATH="",
        PYTHONPROFILEIMPORTTIME="1",
    )
    assert [x["status"] for x in cases] == ["done"] * 2
    assert "NOT TIMES" in done.stdout
    assert not [name for name in ("tvm", "onnx", "ml_dtypes") if f" {name}" in done.stderr]


@pytest.mark.sweep
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_way_of_the_pytorch_peer_computes_the_same_network(name):
    torch = pytest.importorskip("torch")
    from bench.gpu import torch_peer

    def add_relu(x, filters, residual, alpha, bias, *window):
        return (torch.conv2d(x, filters, bias, *window) + alpha * residual).relu()

    network = ARCHITECTURES[name]()
    x = two_images(network)[:1]
    expected = OnnxRuntime(as_onnx(network, 1)).run({"x": x})
    # cuDNN's fused calls get bodies for the CPU, behind PyTorch's own checks of their arguments.
    bodies = torch.library.Library("aten", "IMPL")
    bodies.impl("cudnn_convolution_add_relu", add_relu, "CPU")
    bodies.impl("cudnn_convolution_relu", lambda x, w, *rest: add_relu(x, w, 0, 0, *rest), "CPU")
    for variant in (torch_peer.Variant(False), torch_peer.Variant(True, is_fused=True)):
        actual = torch_peer.as_function(network, "cpu", "fp32", variant)(torch.from_numpy(x))
        assert_matches({"logits": actual.numpy()}, expected)


@pytest.mark.parametrize("name", SMALL_ARCHITECTURES)
def test_the_float16_model_for_tensorrt_is_the_same_network(name):
    network = SMALL_ARCHITECTURES[name]()
    inputs = {"x": two_images(network)}
    half, single = (OnnxRuntime(as_onnx(network, 2, x)).run(inputs) for x in ("f2", "f4"))
    assert_matches(half, single, TOLERANCES["fp16"])


@pytest.mark.parametrize(
    ("name", "millions"),
    [("resnet18", 11.7), ("resnet50", 25.5), ("mobilenet_v2", 3.5)]
    + [pytest.param(*x, marks=pytest.mark.sweep) for x in (("vit_b16", 86.6), ("vgg19", 143.7))],
)
def test_a_network_has_its_published_count_of_weights(name, millions):
    assert round(sum(x.size for x in ARCHITECTURES[name]().weights) / 1e6, 1) == millions
