"""Libraries, tuning caches and checkpoints that earlier releases wrote."""

import gzip
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layoutc
from bench.lenet import MPIEXEC
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCE
from tests.support import assert_matches, normal

IMAGES = {"x": normal(3, 3, 6, 6)}


def unpacked(release, label, folder):
    packed = (release / f"libraries/{label}.so.gz").read_bytes()
    (library := folder / "resnet18.so").write_bytes(gzip.decompress(packed))
    return library


def reference(release, inputs):
    return OnnxRuntime(release / "libraries/model.onnx").run(inputs)


@pytest.mark.parametrize("label", ["x86_64", "aarch64"])
def test_a_library_describes_itself_on_any_machine(release, tmp_path, label):
    model = layoutc.load(unpacked(release, label, tmp_path))
    assert (model.inputs["x"].shape, model.inputs["x"].batch_axis) == ((1, 3, 6, 6), 0)
    assert (model.outputs["y"].shape, model.outputs["y"].dtype) == ((1, 5), np.float32)


def test_a_library_runs_from_python_and_from_the_commands(release, cli, tmp_path):
    library, expected = unpacked(release, platform.machine(), tmp_path), reference(release, IMAGES)
    assert_matches(layoutc.load(library).run(IMAGES), expected)
    np.save(tmp_path / "x.npy", IMAGES["x"])
    assert cli("run", library, "--input", "x=x.npy", "-o", "y.npz", cwd=tmp_path).returncode == 0
    assert_matches(dict(np.load(tmp_path / "y.npz")), expected)


@pytest.mark.sweep
def test_a_library_is_profiled(release, cli, tmp_path):
    library = unpacked(release, platform.machine(), tmp_path)
    assert re.search(r"N[CH].* conv0", cli("bench", library, "--profile", "--seconds", 0).stdout)


def test_a_cuda_library_runs_and_fails_as_it_did(release, driver, tmp_path):
    if platform.machine() != "x86_64":
        pytest.skip("its host code is for x86-64")
    model = layoutc.load(unpacked(release, "cuda", tmp_path))
    assert_matches(model.run(IMAGES), reference(release, IMAGES))
    with driver.configured(failing_call=1), pytest.raises(layoutc.LayoutcError, match="driver"):
        model.run(IMAGES)
    driver.take_errors()


def test_a_cuda_library_is_timed_but_not_profiled(release, driver, cli, tmp_path):
    if platform.machine() != "x86_64":
        pytest.skip("its host code is for x86-64")
    command = "bench", unpacked(release, "cuda", tmp_path), "--seconds", 0
    assert "bursts of runs" in cli(*command).stdout
    assert "too old to time its kernels" in cli(*command, "--profile").stderr


@pytest.mark.parametrize(("header", "library"), [("old", "old"), ("old", "new"), ("new", "new")])
def test_the_c_example_runs(release, tmp_path, header, library):
    """A program that was built with the old header may be given a new library."""

    def compile():  # over the release's header, which is ours to replace
        layoutc.compile(release / "libraries/model.onnx", output=tmp_path / "resnet18.so")

    unpacked(release, platform.machine(), tmp_path)
    shutil.copy(release / "libraries/resnet18.h", tmp_path)
    if header == "new":
        compile()
    linking = "-I.", "resnet18.so", "-Wl,-rpath,$ORIGIN", "-o", "classify"
    source = release / "examples/classify.c"
    subprocess.run(["cc", "-Wall", "-Werror", source, *linking], cwd=tmp_path, check=True)
    if library != header:
        compile()

    (image := IMAGES["x"][:1]).tofile(tmp_path / "image.bin")
    subprocess.run(["./classify", "image.bin", "logits.bin"], cwd=tmp_path, check=True)
    logits = np.fromfile(tmp_path / "logits.bin", np.float32)[None]
    assert_matches({"y": logits}, reference(release, {"x": image}))


def tuning_without_measuring(release, cache, model, *options):
    shutil.copytree(release / "tuning", cache, dirs_exist_ok=True)
    script = Path(__file__).with_name("elsewhere.py")
    command = sys.executable, script, "explain", release / model, "--tune", "--target=cpu:x86-64"
    environment = os.environ | {"LAYOUTC_CACHE": str(cache), "FORBID_MEASURING": "1"}
    return subprocess.run([*command, *options], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("layout", ["blocked", pytest.param("auto", marks=pytest.mark.sweep)])
def test_tuning_with_its_cache_measures_nothing(release, tmp_path, layout):
    done = tuning_without_measuring(release, tmp_path, "tuning/model.onnx", "--layout", layout)
    assert (done.returncode, done.stderr.strip()) == (0, "")
    assert "conv0" in done.stdout


@pytest.mark.sweep
def test_tuning_another_model_would_measure(release, tmp_path):
    if platform.machine() != "x86_64":
        pytest.skip("the trials are for x86-64")
    done = tuning_without_measuring(release, tmp_path, "libraries/model.onnx", "--layout=blocked")
    assert "it measured" in done.stderr


def recorded(release, run):
    return json.loads((release / "checkpoints/runs.json").read_text())[run]


def test_a_trainer_goes_on_from_its_checkpoint(release):
    """The later losses depend on Adam's history and count of steps as well as on the weights."""
    folder, run = release / "checkpoints", recorded(release, "trainer")
    trainer = layoutc.Trainer(folder / "model.onnx", **run["settings"])
    trainer.resume(folder / "trainer.state")
    assert trainer.iteration == run["iteration"]
    losses = [trainer.step(**np.load(folder / "batch.npz")) for _ in run["losses"]]
    assert losses == pytest.approx(run["losses"], rel=TOLERANCE)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["alone", "bmuf"])
def test_a_solver_goes_on_from_its_checkpoint(release, cli, tmp_path, name):
    """The last loss depends on the crops and dropout masks too."""
    run = recorded(release, name)
    shutil.copytree(release / "checkpoints", tmp_path, dirs_exist_ok=True)
    command = "train", "solver.prototxt", "--json", "--snapshot", f"{name}.solverstate"
    if run["ranks"] == 1:
        done = cli(*command, *run["options"], cwd=tmp_path)
    else:
        launcher = MPIEXEC, "-n", str(run["ranks"]), sys.executable, "-m", "layoutc"
        command = *launcher, *command, *run["options"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["loss"] == pytest.approx(run["loss"], rel=TOLERANCE)
    assert not (tmp_path / "solver_iter_4.solverstate").exists(), "it started afresh"
