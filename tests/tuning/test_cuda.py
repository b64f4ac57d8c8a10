"""Tuning and profiling on CUDA, by the stand-in's clock, which counts instructions."""

import ctypes
import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import layoutc
from bench.gpu.build import decoder
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from layoutc.codegen import target_named
from layoutc.codegen.cuda import benchmarker
from layoutc.codegen.cuda.gemm.gemv import CudaGemv
from layoutc.codegen.tuning import tune
from layoutc.compiler import Compiler
from layoutc.runtime import gpu_timing, profiler
from layoutc.runtime.manifest import read_manifest
from tests.cuda.conftest import no_leaks  # noqa: F401
from tests.networks.small import filters
from tests.support import assert_matches, normal


@pytest.fixture(autouse=True)
def short_tuning(monkeypatch, tmp_path):
    monkeypatch.setenv("LAYOUTC_CACHE", str(tmp_path))
    monkeypatch.setattr(tune, "_TRIALS", 2)
    monkeypatch.setattr(profiler, "_AVERAGING_SECONDS", 0)
    monkeypatch.setattr(gpu_timing, "_BURST_SECONDS", 1e-9)


def product(rows=2):
    net = OnnxWriter()
    return net.model({"y": net.Softmax(net.MatMul(net.input("x", [rows, 64]), normal(64, 24)))})


def algorithms(library):
    return [x.algorithm.partition("(")[0] for x in read_manifest(library).entries[0].kernels]


@pytest.mark.usefixtures("no_leaks")
def test_measurements_correct_an_estimate_and_serve_with_no_gpu(
    driver, cuda, cli, tmp_path, monkeypatch
):
    def overpriced(op, node, options, offers=CudaGemv.candidates):
        return (replace(x, cost=100 * x.cost) for x in offers(op, node, options))

    monkeypatch.setattr(CudaGemv, "candidates", overpriced)
    monkeypatch.setattr(tune, "_HOPELESS", 1000)
    onnx.save(product(), model := tmp_path / "model.onnx")
    options, library = (model, "--target", "cuda:sm_80"), tmp_path / "model.so"
    assert Compiler(cuda()).program(layoutc.read(model)).nodes[0].algorithm.name == "dense"

    with driver.configured(devices=2, counts=1):
        assert cli("compile", *options, "-o", library, "--tune", "--device", 1).returncode == 0
    assert {launch.device for launch in driver.take_launches()} == {1}
    assert algorithms(library)[0] == "gemv"
    inputs = {"x": normal(2, 64)}
    assert_matches(layoutc.load(library).run(inputs), OnnxRuntime(product()).run(inputs))

    with (
        driver.configured(capability=75),
        pytest.warns(match="the cache's times for Stand-in sm_80"),
    ):
        layoutc.compile(model, target="cuda:sm_80", output=tmp_path / "again.so", tune=True)
    assert algorithms(tmp_path / "again.so") == algorithms(library)
    with (
        driver.configured(capability=75),
        pytest.warns(),
        pytest.raises(layoutc.LayoutcError, match="is sm_75"),
    ):
        layoutc.compile(product(rows=3), target="cuda:sm_80", tune=True)


def test_times_are_kept_apart_by_gpu_architecture_and_precision(driver):
    def conditions(capability, name="cuda", precision="fp32"):
        with driver.configured(capability=capability):
            return target_named(name, precision).benchmarker.conditions

    keys = [conditions(86), conditions(89), conditions(89, precision="fp16")]
    keys.append(conditions(89, "cuda:sm_89"))
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"device": 3}, "there is no GPU 3: the driver finds 1"),
        ({"capability": 86}, {"target": "cuda:sm_89"}, r"GPU 0 \(Stand-in sm_86\) is sm_86"),
        ({"capability": 100}, {"target": "cuda:sm_90a"}, "is sm_100"),
        ({"version": 11000}, {}, "whose driver knows CUDA 1"),
    ],
)
def test_an_unsuitable_gpu_is_refused(driver, monkeypatch, settings, options, message):
    monkeypatch.setattr(benchmarker, "write_library", None)
    with driver.configured(**settings), pytest.raises(layoutc.LayoutcError, match=message):
        layoutc.compile(product(), **{"target": "cuda"} | options, tune=True)


def test_tuning_with_no_driver_is_refused(monkeypatch):
    def missing(name, *arguments, load=ctypes.CDLL):
        return load("libmissing.so" if "cuda" in name else name, *arguments)

    monkeypatch.setattr(ctypes, "CDLL", missing)
    with pytest.raises(layoutc.LayoutcError, match="needs a GPU, and there is no NVIDIA driver"):
        layoutc.compile(product(), target="cuda", tune=True)


@pytest.mark.usefixtures("no_leaks")
def test_bench_and_its_profile_agree_at_run_time_sizes(driver, cli, tmp_path):
    graph = layoutc.read(product("rows"), shapes={"rows": (1, 300)}, usual={"rows": 4})
    layoutc.compile(graph, target="cuda:sm_80", output=(library := tmp_path / "model.so"))

    def bench(rows, *options):
        done = cli("bench", library, "--seconds", 0, "--at", f"rows={rows}", *options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    few, many = (json.loads(bench(rows, "--profile", "--json")) for rows in (1, 100))
    assert all(0 < a["ms"] < b["ms"] for a, b in zip(few["kernels"], many["kernels"], strict=True))
    assert many["limits"] == pytest.approx({"gflops": 19_492, "gigabytes": 1555}, rel=1e-3)
    whole = json.loads(bench(100, "--json"))
    assert whole["gpu"] == many["gpu"] == "Stand-in sm_80"
    overhead = whole["median_ms"] - sum(x["ms"] for x in many["kernels"])
    assert overhead == pytest.approx(0.004, rel=0.01)  # the run's own event, and the stopwatch's
    assert "bursts of runs on Stand-in" in bench(1)
    assert "2 kernels take" in bench(1, "--profile")


def test_the_delay_of_events_is_taken_off_each_lap():
    kernels, event = np.array([3.0, 40.0, 5.0]), 2.0
    apart, together = np.zeros((2, 3), profiler._LAP)
    apart["count"], apart["milliseconds"] = 1, kernels + event
    together[0] = 0, 1, kernels.sum() + event
    np.testing.assert_allclose(profiler._without_events(apart, together), kernels)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("architecture", "precision", "side"),
    [("sm_80", "fp32", 12), ("sm_75", "fp16", (4, 20)), ("sm_90a", "fp16", 12)],
)
def test_a_tuned_network_is_right(cuda, monkeypatch, architecture, precision, side):
    monkeypatch.setattr(tune, "_TRIALS", 4)
    monkeypatch.setattr(tune, "_SAMPLES", 2)
    net = OnnxWriter()
    x = net.Relu(net.Conv(net.input("x", [1, 3, "side", 12]), filters(64, 3, 3, 3)))
    y = net.Concat(net.Conv(x, filters(64, 64, 3, 3), pads=[1] * 4), x, axis=1)
    model = net.model({"y": net.MatMul(net.Flatten(net.GlobalMaxPool(y)), normal(128, 10))})
    graph = layoutc.read(model, shapes={"side": side if isinstance(side, tuple) else (side, side)})
    name = cuda(precision, architecture).machine.name
    tuned = layoutc.compile(graph, target=name, precision=precision, tune=True)
    inputs = {"x": normal(1, 3, 12, 12)}
    assert_matches(tuned.run(inputs), OnnxRuntime(model).run(inputs), TOLERANCES[precision])


@pytest.mark.sweep
def test_a_tuned_decoder_keeps_its_cache(driver):
    model, graph = decoder()
    tuned = layoutc.compile(graph, target="cuda:sm_80", tune=True, keep_cache=True)
    keys = normal(1, 2, 0, 8)
    for new in (5, 1):
        x, past = normal(1, 2, new, 8), keys.shape[2]
        expected = OnnxRuntime(model).run({"x": x, "old_keys": keys})
        keys = expected.pop("keys")
        assert_matches(tuned.run({"x": x, "past": past}), expected)


@pytest.mark.sweep
def test_each_batch_size_is_tuned_and_profiled(driver, cli, tmp_path):
    options = {"target": "cuda:sm_80", "batch": (1, 40), "output": tmp_path / "model.so"}
    tuned, inputs = layoutc.compile(product(rows=1), tune=True, **options), {"x": normal(43, 64)}
    assert_matches(tuned.run(inputs), OnnxRuntime(product(rows=43)).run(inputs))
    command = "bench", options["output"], "--seconds", 0, "--profile", "--json", "--batch"
    one, forty = (json.loads(cli(*command, batch).stdout)["kernels"] for batch in (1, 40))
    assert forty[0]["flops"] == 40 * one[0]["flops"]
    assert sum(x["ms"] for x in forty) > sum(x["ms"] for x in one) > 0
    assert "a profile is of one plan" in cli(*command, 3).stderr
