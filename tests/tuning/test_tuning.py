import json
import re

import numpy as np
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.codegen.cpu import benchmarker
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.roofline import Roofline
from layoutc.codegen.tuning import tune
from layoutc.extend import STANDARD
from layoutc.runtime.manifest import read_manifest
from layoutc.runtime.profiler import Profiler
from tests.networks.small import filters
from tests.support import assert_matches, cli, normal


@pytest.fixture(autouse=True)
def short_tuning(monkeypatch, tmp_path):
    monkeypatch.setenv("LAYOUTC_CACHE", str(tmp_path))
    monkeypatch.setattr(tune, "_TRIALS", 3)


def network():
    net = OnnxWriter()
    x = net.Relu(net.Conv(net.input("x", [1, 3, 20, 20]), filters(32, 3, 3, 3)))
    y = net.Concat(net.Conv(x, filters(32, 32, 3, 3), pads=[1] * 4), x, axis=1)
    return net.model({"y": net.Flatten(net.GlobalMaxPool(y))})


def test_a_tuned_model_is_right_and_is_measured_only_once(tmp_path, monkeypatch):
    path, inputs = tmp_path / "net.so", {"x": normal(1, 3, 20, 20)}
    tuned = layoutc.compile(network(), output=path, tune=True)
    assert_matches(tuned.run(inputs), OnnxRuntime(network()).run(inputs))
    first = path.read_bytes()
    monkeypatch.setattr(benchmarker, "Profiler", None)
    layoutc.compile(network(), output=path, tune=True)
    assert path.read_bytes() == first


def test_selection_follows_the_measurements(tmp_path, monkeypatch):
    def tuned(slow, cache):
        def milliseconds(self):
            return np.array([100.0 if slow in x.algorithm else 1.0 for x in self.kernels])

        monkeypatch.setenv("LAYOUTC_CACHE", str(tmp_path / cache))
        monkeypatch.setattr(Profiler, "milliseconds", milliseconds)
        layoutc.compile(network(), output=tmp_path / "net.so", tune=True, layout="blocked")
        (square,) = (
            x for x in read_manifest(tmp_path / "net.so").entries[0].kernels if "conv2" in x.sources
        )
        return square.algorithm

    monkeypatch.setattr(tune, "_HOPELESS", 10)
    monkeypatch.setattr(tune, "_TRIALS", 12)
    assert "direct" not in tuned("direct", "first")
    assert "winograd" not in tuned("winograd", "second")


def test_an_interrupted_tuning_keeps_what_it_measured(monkeypatch):
    runs, measure = [], Profiler.milliseconds

    def counted(self):
        runs.append(self)
        if len(runs) == interrupt_at:
            raise KeyboardInterrupt
        return measure(self)

    monkeypatch.setattr(Profiler, "milliseconds", counted)
    interrupt_at = 3 * 3 * len(benchmarker.thread_counts()) + 1  # after three whole rounds
    with pytest.raises(KeyboardInterrupt):
        layoutc.compile(network(), tune=True, layout="blocked")
    layoutc.compile(network(), tune=True, layout="blocked")
    assert len(runs) == 1 + tune._SAMPLES * 3 * len(benchmarker.thread_counts())


def test_what_this_cpu_cannot_run_is_not_tuned(monkeypatch):
    monkeypatch.setattr(Machine, "can_run", lambda self, other: False)
    with pytest.raises(layoutc.LayoutcError, match="tuning measures on this machine's CPU"):
        layoutc.compile(network(), target="cpu", tune=True)


def test_the_profile_names_layers_and_limits(tmp_path):
    layoutc.compile(network(), output=tmp_path / "net.so", winograd="off")
    command = "bench", tmp_path / "net.so", "--profile", "--seconds", 0, "--threads", 1
    profile = json.loads(cli(*command, "--json").stdout)
    stem = profile["kernels"][0]
    assert (stem["sources"], stem["flops"]) == (["conv0", "relu1"], 2 * 18 * 18 * 32 * 27)
    assert all(kernel["ms"] > 0 for kernel in profile["kernels"])
    assert min(profile["limits"].values()) > 0


@pytest.mark.parametrize("columns", [80, 250])
def test_the_profile_has_one_line_for_each_kernel(cli, tmp_path, monkeypatch, columns):
    monkeypatch.setattr("layoutc.cli.profile.measure_roofline", lambda threads: Roofline(100, 10))
    model = network()
    for node in model.graph.node:
        node.name = f"/backbone/stages.0/blocks.0/{node.name}"
    pipeline = STANDARD.pinning(model.graph.node[2].name, algorithm="fused_winograd")
    layoutc.compile(model, output=tmp_path / "net.so", layout="nhwc", pipeline=pipeline)
    done = cli("bench", tmp_path / "net.so", "--profile", "--seconds", 0, COLUMNS=str(columns))
    _, *lines, _, _ = done.stdout.splitlines()
    assert len(lines) == len(read_manifest(tmp_path / "net.so").entries[0].kernels)
    assert max(map(len, done.stdout.splitlines())) <= columns
    brief = " NCHW>NHWC", r"direct .*/conv0 \+1$", r"fused_winograd +NHWC .*/conv2$"
    full = (r"direct\(.+\) .* -> f32\[1,32,18,18\]@NHWC +/backbone.*/conv0, /backbone.*/relu1$",)
    for pattern in brief if columns == 80 else full:
        assert re.search(pattern, done.stdout, re.MULTILINE), done.stdout
