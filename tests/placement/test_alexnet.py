"""Caffe con Troll's placement on four GPUs of the stand-in, against one device."""

import json

import numpy as np
import pytest

import layoutc
from layoutc.train.engine import Engine
from tests.data.sets import pictures, raw, write_lmdb
from tests.placement import alexnet
from tests.placement.alexnet import BATCH, SIDE
from tests.support import assert_matches, normal
from tests.train import solvers

PLACED = "--target=cpu+cuda:sm_80"


@pytest.fixture(autouse=True)
def four_gpus(driver):
    with driver.configured(devices=4, capability=80):
        yield


def test_it_runs_as_on_one_device_and_moves_what_explain_says(cli, tmp_path, driver):
    (tmp_path / "net.prototxt").write_text(alexnet.deploy())
    model = "net.prototxt", "--random-weights", PLACED
    assert cli("compile", *model, "-o", "placed.so", cwd=tmp_path).returncode == 0
    np.save(tmp_path / "x.npy", x := normal(2 * BATCH + 3, 3, SIDE, SIDE))
    assert cli("run", "placed.so", "--input=x.npy", "-o", "y.npy", cwd=tmp_path).returncode == 0
    with pytest.warns(match=r"needs --target cpu\+cuda.* 0.25 on GPU 3"):
        alone = layoutc.compile(layoutc.read(tmp_path / "net.prototxt", random_weights=True))
    assert_matches({"fc8": np.load(tmp_path / "y.npy")}, alone.run({"data": x}))

    report = json.loads(cli("explain", *model, "--json", cwd=tmp_path).stdout)
    placed = layoutc.load(tmp_path / "placed.so")
    placed.run({"data": x[:BATCH]})
    before = driver.copied_bytes()
    placed.run({"data": x[:BATCH]})
    assert driver.copied_bytes() - before == report["moved_bytes"]

    # Of 20 samples a GPU has 5, and in the third conv 3. It keeps 3, 1, 0 and 0 of them there.
    moved = {}
    for copy in report["traffic"]:
        moved[copy["layers"][0]] = moved.get(copy["layers"][0], 0) + copy["nbytes"] // 4
    assert moved == {
        "conv1": BATCH * 3 * SIDE * SIDE,
        "conv3": 16 * 12 * 4 * 4,
        "conv4": 16 * 12 * 4 * 4,
        "fc6": 3 * BATCH * 8 * 2 * 2,
        "fc7": 3 * BATCH * 32,
        "fc8": 3 * BATCH * 32 + BATCH * 12,
    }
    shards = {x["layers"][0]: dict(x["shards"]) for x in report["layers"]}
    assert shards["conv3"]["cpu"] == [8, 12, 4, 4]
    assert shards["fc7"] == {f"cuda:{gpu}": [BATCH, 8] for gpu in range(4)}


def solver_in(folder, is_placed, **settings):
    data = solvers.data(batch=BATCH)
    net = data + alexnet.layers(is_placed) + solvers.layer("SoftmaxWithLoss", "loss", "fc8 label")
    settings = {"base_lr": 0.05, "momentum": 0.9, "weight_decay": 5e-4, "max_iter": 3} | settings
    solvers.write(folder, net, **settings)
    write_lmdb(folder / "lmdb", map(raw, pictures(50, SIDE, SIDE), np.arange(50) % 12))
    return folder


@pytest.mark.sweep
def test_it_trains_as_on_one_device_and_moves_what_explain_says(cli, tmp_path, driver, monkeypatch):
    alone = solver_in(tmp_path / "alone", False, snapshot=1)
    assert cli("train", "solver.prototxt", cwd=alone).returncode == 0

    step, copied = Engine.step, []

    def counted(*arguments):
        before, reports = driver.copied_bytes(), step(*arguments)
        copied.append(driver.copied_bytes() - before)
        return reports

    monkeypatch.setattr(Engine, "step", counted)
    placed = solver_in(tmp_path / "placed", True, snapshot=1)
    assert cli("train", "solver.prototxt", PLACED, cwd=placed).returncode == 0
    first, actual, expected = (
        solvers.weights(folder / f"solver_iter_{at}.caffemodel")
        for folder, at in ((alone, 1), (placed, 3), (alone, 3))
    )
    assert_matches(actual, expected)
    assert_matches(*({k: x[k] - first[k] for k in x} for x in (actual, expected)))

    report = json.loads(cli("explain", "solver.prototxt", PLACED, "--json", cwd=placed).stdout)
    assert copied == [report["moved_bytes"]] * 3
    dense = sum(x.nbytes for name, x in actual.items() if name.startswith("fc"))
    assert dense / 2 <= report["memory"]["cuda:3"]["state"] < dense, "a quarter, and its momentum"

    whole = (placed / "solver_iter_3.solverstate").read_bytes()
    resumed = cli(
        "train", "solver.prototxt", PLACED, "--snapshot=solver_iter_1.solverstate", cwd=placed
    )
    assert resumed.returncode == 0
    assert (placed / "solver_iter_3.solverstate").read_bytes() == whole
    elsewhere = "--snapshot", placed / "solver_iter_2.solverstate"
    assert cli("train", "solver.prototxt", *elsewhere, cwd=alone).returncode == 0
    assert_matches(solvers.weights(alone / "solver_iter_3.caffemodel"), expected)
