"""Asking for a placement, and the library that comes of it."""

import json
import subprocess

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.data.layer_split import LayerSplit
from layoutc.placement.compiler import compiler_for
from layoutc.placement.request import PlacementRequest
from tests.caffe import nets
from tests.networks.small import filters
from tests.support import assert_matches, normal
from tests.train import solvers
from tests.train.test_trainer import initializers

TARGET = "cpu+cuda:sm_80"
PLACE = {"matmul1": "cuda:0=0.5", "matmul3": "depth:cuda:0,cuda:1"}


@pytest.fixture(autouse=True)
def two_gpus(driver):
    with driver.configured(devices=2, capability=80):
        yield


def tagger(batch="n"):
    net = OnnxWriter()
    x = net.MatMul(
        net.Gather(normal(9, 8), net.input("x", [batch], np.int64)), normal(8, 8, seed=1)
    )
    return net.model({"y": net.MatMul(net.Tanh(x), normal(8, 6, seed=2))})


PROGRAM = r"""
#include <stdio.h>
#include "placed.h"

int main(void) {
  placed_context *context;
  int64_t words[] = {8, 0, 3, 3, 1};
  float scores[5 * 6];
  if (placed_create(NULL, &context)) return 1;
  if (placed_run(context, 5, (const void *[]){words}, (void *[]){scores})) return 2;
  placed_destroy(context);
  fwrite(scores, sizeof scores, 1, stdout);
}
"""


def test_a_library_takes_any_batch_and_fails_as_others_do(tmp_path, driver):
    live, path = driver.live(), tmp_path / "placed.so"
    model = layoutc.compile(tagger(), target=TARGET, place=PLACE, batch=[2, 4], output=path)
    for count in (1, 4, 7):
        x = {"x": np.arange(count)}
        assert_matches(model.run(x), OnnxRuntime(tagger()).run(x))
    with pytest.raises(layoutc.LayoutcError, match="index"):
        model.run({"x": np.int64([9])})
    for call in range(1, 12):
        with (
            driver.configured(failing_call=call),
            pytest.raises(layoutc.LayoutcError, match=r"cu[A-Z].*UNKNOWN"),
        ):
            model.run(x)
    assert_matches(model.run(x), OnnxRuntime(tagger()).run(x))
    del model
    with (
        driver.configured(devices=1),
        pytest.raises(layoutc.LayoutcError, match="no GPU with that"),
    ):
        layoutc.load(path).run(x)
    driver.take_errors()
    assert driver.live() == live


@pytest.mark.sweep
def test_a_c_program_links_an_archive(tmp_path, driver):
    layoutc.compile(
        tagger(),
        target=TARGET,
        place={"matmul1": "cuda:0=0.5"},
        batch=4,
        output=tmp_path / "placed.a",
    )
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(
        ["cc", "main.c", "placed.a", "-lm", "-ldl", "-pthread"], cwd=tmp_path, check=True
    )
    environment = {"LD_PRELOAD": driver.cuda._name}
    scores = np.frombuffer(subprocess.check_output(tmp_path / "a.out", env=environment), np.float32)
    assert_matches(
        {"y": scores.reshape(5, 6)}, OnnxRuntime(tagger()).run({"x": np.int64([8, 0, 3, 3, 1])})
    )


def test_the_commands(cli, tmp_path):
    onnx.save(tagger(4), tmp_path / "net.onnx")
    options = "net.onnx", "--target", TARGET, *(f"--place={k}={x}" for k, x in PLACE.items())
    assert "'y': right" in cli("verify", *options, cwd=tmp_path).stdout
    said = (
        cli("explain", *options, "--html=page.html", cwd=tmp_path).stdout
        + cli("explain", *options, cwd=tmp_path).stdout
    )
    for text in (said, (tmp_path / "page.html").read_text()):
        assert "depth:cuda:0=0.5,cuda:1=0.5\n      cuda:0 4x3, cuda:1 4x3" in text
        assert "On cuda:1" in text
    assert cli("compile", *options, cwd=tmp_path).returncode == 0
    assert "ms" in cli("bench", "net.so", "--seconds=0", cwd=tmp_path).stdout
    for command, phrase in (
        (("run", "net.so", "--devices=auto"), "runs alone as it is"),
        (("bench", "net.so", "--profile"), "one device's kernels"),
        (("bench", "net.so", "--scaling"), "placed on theirs"),
        (("compile", "net.onnx", "--target", TARGET), "does not say where its layers run"),
        (("compile", "net.onnx", "--place=matmul2=cpu"), "The nearest are ['matmul"),
        (("compile", "net.onnx", "--place=matmul1"), "--place takes"),
        (("compile", "net.onnx", "--place=*=cuda:0=.7,cpu=.7"), "add up to more than 1"),
        (("compile", *options, "--keep-cache"), "a kept cache lies on one device"),
    ):
        done = cli(*command, cwd=tmp_path)
        assert (done.returncode, phrase in done.stderr) == (2, True), done.stderr


def test_outputs_that_no_layer_computes():
    net = OnnxWriter()
    x, nothing = net.input("x", [4, 6]), net.input("nothing", [4, 0])
    y = net.MatMul(net.Concat(x, nothing, axis=1), normal(6, 5))
    outputs = {"input": x, "constant": normal(3), "empty": net.Relu(nothing), "y": y, "again": y}
    model = net.model({name: net.Identity(value) for name, value in outputs.items()})
    inputs = {"x": normal(4, 6), "nothing": normal(4, 0)}
    placed = layoutc.compile(model, target=TARGET, place={"*": "cuda:0=0.5"})
    assert_matches(placed.run(inputs), OnnxRuntime(model).run(inputs))


def test_run_time_sizes_are_refused():
    graph = layoutc.read(tagger(), shapes={"x": [(1, 9)]})
    with pytest.raises(
        layoutc.LayoutcError, match="cannot be placed in a model with run-time sizes"
    ):
        layoutc.compile(graph, target=TARGET, place=PLACE)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (" Depth: CUDA:1 , cuda ", "depth:cuda:0=0.5,cuda:1=0.5"),
        ("cuda:0 = .6", "batch:cuda:0=0.6,cpu=0.4"),
        (
            "batch:cuda:2=0.33,cuda:10=0.33,cuda:1=0.33",
            "batch:cuda:1=0.333,cuda:2=0.333,cuda:10=0.333",
        ),
        ("depth:cuda:1=0", "cpu"),
    ],
)
def test_a_split_as_it_is_typed(typed, clean):
    assert str(LayerSplit.parsed(typed)) == clean


def test_a_prototxt_s_layers_without_proportions(tmp_path):
    net = "input: 'x' input_dim: [4, 2, 1, 1]\n" + solvers.dense(
        "a", "x", 4, "gpu_1_depth_proportion: 0.75"
    )
    net += solvers.layer("ReLU", "follows", "a") + solvers.dense("b", "follows")
    net += solvers.layer("TanH", "zero", "b", "gpu_0_batch_proportion: 0")
    splits = nets.read(tmp_path, net, random_weights=True).proportions.by_layer()
    assert {k: str(x) for k, x in splits.items()} == {
        "a": "depth:cuda:1=0.75,cpu=0.25",
        "b": "cpu",
        "zero": "cpu",
    }
    both = net.replace("0.75", "0.75 gpu_0_batch_proportion: 1")
    with pytest.raises(layoutc.LayoutcError, match="'a' has both"):
        layoutc.compile(nets.read(tmp_path, both, random_weights=True), target=TARGET)


def chosen(model, state=(), place=None):
    request = PlacementRequest.parsed(place, "cpu,cuda:0,cuda:1")
    graph = layoutc.read(model)
    placements = (
        compiler_for(TARGET, request=request).partitioned([graph], state).assignment.placements
    )
    return {node.sources[0]: str(x.split).partition("=")[0] for node, x in placements.items()}


def test_auto_weighs_work_against_transfers():
    assert set(chosen(tagger(4)).values()) == {"cpu"}, "a copy takes longer than all the work"
    assert chosen(tagger(4), place={"matmul3": "cuda:1"})["matmul3"] == "cuda:1"

    net = OnnxWriter()
    x = net.input("x", [64, 256, 14, 14])
    for _ in range(8):
        x = net.Conv(x, filters(256, 256, 3, 3), pads=[1] * 4)
    x = net.Flatten(net.MaxPool(x, kernel_shape=[3, 3], strides=[3, 3]))
    splits = chosen(net.model({"y": net.MatMul(x, net.input("w", [4096, 16384]))}), state=["w"])
    assert {splits[f"conv{at}"] for at in range(8)} == {"batch:cuda:0"}
    assert splits["matmul10"] == "depth:cuda:0", "replicas would trade 270 MB of gradient a step"


@pytest.mark.parametrize(
    "options",
    [
        {"momentum": 0.9},
        pytest.param(
            {"type": "AdaGrad", "iter_size": 2, "clip_gradients": 0.1}, marks=pytest.mark.sweep
        ),
    ],
)
def test_a_trainer_learns_what_it_does_on_one_device(tmp_path, options):
    learned, rows = [], np.arange(4 * options.get("iter_size", 1))
    for where in ({}, {"target": TARGET, "place": PLACE}):
        trainer = layoutc.Trainer(tagger(), batch=4, base_lr=0.1, **options, **where)
        losses = [trainer.step((rows + at) % 9, rows % 6) for at in range(3)]
        trainer.save(tmp_path / "net.onnx")
        losses.append(trainer.evaluate([(rows, rows % 6)])["loss"])
        learned.append(
            initializers(onnx.load(tmp_path / "net.onnx")) | {"losses": np.array(losses)}
        )
    assert_matches(*learned)


@pytest.mark.sweep
@pytest.mark.parametrize("by", ["batch", "depth"])
def test_batchnorm_and_dropout_train_as_on_one_device(cli, tmp_path, by):
    split, learned = f"gpu_0_{by}_proportion: 0.5 gpu_1_{by}_proportion: 0.25", []
    placed = solvers.RANDOM.replace(solvers.CONV, f"{solvers.CONV} {split}")
    for target, net in (("cpu", solvers.RANDOM), (TARGET, placed)):
        solvers.write(tmp_path, net, max_iter=3, test_iter=2, test_interval=2, momentum=0.9)
        assert cli("train", "solver.prototxt", "--target", target, cwd=tmp_path).returncode == 0
        learned.append(solvers.weights(tmp_path / "solver_iter_3.caffemodel"))
        del learned[-1]["conv/1"]  # a bias before batchnorm learns only rounding errors
    assert_matches(*learned)


def test_a_solver_s_proportions_are_kept_if_the_gpus_are_there(cli, tmp_path, driver):
    net = (
        solvers.data() + solvers.dense("fc", "data", 3, "gpu_2_batch_proportion: 1") + solvers.LOSS
    )
    solvers.write(tmp_path, net)
    with pytest.warns(match=r"over the GPUs \[2\].*trains on one device"):
        assert cli("train", "solver.prototxt", cwd=tmp_path).returncode == 0
    with driver.configured(devices=3):
        report = json.loads(
            cli("explain", "solver.prototxt", "--target=cpu+cuda", "--json", cwd=tmp_path).stdout
        )
        done = cli("train", "solver.prototxt", "--target", TARGET, "--sync=bmuf", cwd=tmp_path)
    assert report["memory"]["cuda:2"]["state"] > 2 * 4 * 3 * 108
    assert "take no --sync" in done.stderr
