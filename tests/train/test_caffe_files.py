"""HDF5Data, and Caffe's own snapshots.

`caffe_snapshots/` holds what BVLC Caffe 1.0.0 wrote, on the CPU, for each solver that `prepared`
makes, from `data_files`: the state and weights of iteration 3, and the weights of iteration 6.
"""

import shutil
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support import assert_matches, normal
from tests.train import solvers
from tests.train.solvers import IMAGES, LABELS, LINEAR, LOSS, dense, layer, weights
from tests.train.test_solvers import train

SNAPSHOTS = Path(__file__).with_name("caffe_snapshots")
IN_HDF5 = "RMSProp", "AdaDelta"


def hdf5_data(tops="data label", settings=""):
    param = f"hdf5_data_param {{ source: 'list' batch_size: 4 {settings} }}"
    return layer("HDF5Data", "data", "", param, tops)


# Statistics, a frozen blob and a shared one all have their place in Caffe's history.
NET = (
    hdf5_data("data label target")
    + layer("BatchNorm", "bn", "data")
    + dense("first", "bn", 3, "param { name: 'w' } param { lr_mult: 0 }")
    + layer("TanH", "hidden", "first")
    + dense("fc", "hidden", 3, "param { name: 'w' } param { lr_mult: 2 }")
    + dense("last", "hidden")
    + LOSS
    + layer("EuclideanLoss", "squared", "last target")
)


def write_hdf5(folder, parts, **datasets):
    for at, rows in enumerate(parts):
        with h5py.File(folder / f"{at}.h5", "w") as file:
            for name, array in datasets.items():
                file.create_dataset(name, data=array[rows], compression="gzip")
    (folder / "list").write_text("".join(f"{at}.h5\r\n" for at in range(len(parts))))
    return folder


def data_files(folder):
    rows = np.arange(30).reshape(10, 3)
    datasets = {"data": np.sin(rows**2), "label": np.arange(10) % 3, "target": np.cos(rows)}
    return write_hdf5(folder, [slice(7), slice(7, 10)], **datasets)


def prepared(folder, kind, net=NET, **settings):
    own = {"type": kind, "momentum": 0.9 * (kind not in ("AdaGrad", "RMSProp")), "delta": 1e-4}
    own |= {"lr_policy": "multistep", "stepvalue": [2, 5], "gamma": 0.5, "weight_decay": 0.01}
    own |= {"max_iter": 6, "snapshot": 3, "snapshot_prefix": kind}
    own |= {"snapshot_format": "HDF5"} if kind in IN_HDF5 else {}
    return data_files(solvers.write(folder, net, **own | settings))


def with_snapshots(folder, kind):
    for path in SNAPSHOTS.glob(f"{kind}_*"):
        shutil.copyfile(path, folder / path.name)
    return folder


@pytest.mark.parametrize(
    "kind",
    ["AdaDelta", "Adam"]
    + [pytest.param(x, marks=pytest.mark.sweep) for x in ("SGD", "Nesterov", "AdaGrad", "RMSProp")],
)
def test_a_run_goes_on_as_caffes_did_and_leaves_its_files(cli, tmp_path, kind):
    suffix = ".h5" * (kind in IN_HDF5)
    with_snapshots(prepared(tmp_path, kind), kind)
    with warnings.catch_warnings(action="ignore"):
        outcome = train(cli, tmp_path, f"--snapshot={kind}_iter_3.solverstate{suffix}")
    assert (outcome["iteration"], outcome["snapshot"]) == (6, f"{kind}_iter_6_layoutc.solverstate")
    for path in SNAPSHOTS.glob(f"{kind}_*"):
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()
    start, actual, expected = (
        weights(tmp_path / f"{kind}_iter_{at}.caffemodel{suffix}") for at in (3, "6_layoutc", 6)
    )
    assert_matches(*({k: x[k] - start[k] for k in start} for x in (actual, expected)))


def test_a_new_run_replaces_its_own_snapshots_and_not_caffes(cli, tmp_path):
    with_snapshots(prepared(tmp_path, "SGD", max_iter=3, snapshot=1), "SGD")
    (tmp_path / "SGD_iter_1.solverstate").write_bytes(
        Path(__file__).with_name("format_1.solverstate").read_bytes()
    )
    (tmp_path / "SGD_iter_2.caffemodel").write_bytes(solvers.caffemodel({"fc": [normal(3)]}))
    with pytest.warns(match="SGD_iter_3 is a snapshot of Caffe's"):
        train(cli, tmp_path)
    assert {path.stem for path in tmp_path.glob("*layoutc*")} == {"SGD_iter_3_layoutc"}
    for path in SNAPSHOTS.glob("SGD_iter_3*"):
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("kind", "net", "snapshot", "phrase"),
    [
        ("Adam", NET, "SGD_iter_3.solverstate", "has 8 blobs of history, and Adam keeps 16"),
        ("AdaGrad", NET, "SGD_iter_3.solverstate", "of another solver type"),
        ("SGD", NET.replace("name: 'last'", "name: 'new'"), "SGD_iter_3.solverstate", "'new'"),
        ("SGD", NET, "SGD_iter_3.caffemodel", "give it as --weights"),
        ("SGD", NET, "short", "damaged"),
        ("SGD", NET, "alone/state", "SGD_iter_3.caffemodel, which are not there"),
    ],
    ids=["slots", "squares", "layer", "weights", "short", "alone"],
)
def test_a_state_that_does_not_fit(cli, tmp_path, kind, net, snapshot, phrase):
    with_snapshots(prepared(tmp_path, kind, net), "SGD")
    content = (SNAPSHOTS / "SGD_iter_3.solverstate").read_bytes()
    (tmp_path / "short").write_bytes(content[:100])
    if snapshot.startswith("alone"):
        (tmp_path / "alone").mkdir()
        (tmp_path / snapshot).write_bytes(content)
        (tmp_path / "SGD_iter_3.caffemodel").unlink()
    assert phrase in cli("train", "solver.prototxt", "--snapshot", snapshot, cwd=tmp_path).stderr


def test_a_shuffle_keeps_rows_with_their_labels(cli, tmp_path):
    """A batch that is the whole data set gives one gradient in any order."""
    net = hdf5_data(settings="shuffle: true").replace("size: 4", "size: 22")
    solvers.write(tmp_path, net + dense("fc", "data") + LOSS, max_iter=2)
    parts = [slice(5), slice(5, 6), slice(6, 22)]
    write_hdf5(tmp_path, parts, data=(IMAGES - 128.0) / 128, label=LABELS[:, None])
    expected = solvers.seeded_start(tmp_path)
    for _ in range(2):
        for name, gradient in solvers.linear_gradients(expected, np.arange(22)).items():
            expected[name] -= 0.1 * gradient
    train(cli, tmp_path, "--weights=start.caffemodel")
    assert_matches(weights(tmp_path / "solver_iter_2.caffemodel"), expected)


@pytest.mark.parametrize(
    ("data", "listed", "phrase"),
    [
        (hdf5_data("data labels"), "0.h5", "no dataset 'labels' for that top. It holds 'data'"),
        (hdf5_data(), "0.h5\nmissing.h5", "list:2: missing.h5 is not there"),
        (hdf5_data(), "net.prototxt", "cannot read net.prototxt as HDF5"),
        (hdf5_data(), "", "lists no HDF5 file"),
        (hdf5_data(), "odd.h5", "has 2 rows of 'data', and 3 of 'label'"),
        (hdf5_data(), "0.h5 odd.h5", "have shape (5,) in odd.h5"),
        (hdf5_data().replace("'list'", "'0.h5'"), "", "a text file that lists those"),
        (hdf5_data(settings="} transform_param { scale: 2"), "0.h5", "takes no transform_param"),
    ],
    ids=["top", "missing", "text", "empty", "rows", "shape", "direct", "transform"],
)
def test_hdf5_data_that_does_not_fit(cli, tmp_path, data, listed, phrase):
    data_files(solvers.write(tmp_path, data + LINEAR.partition("\n")[2]))
    with h5py.File(tmp_path / "odd.h5", "w") as file:
        file["data"], file["label"] = np.zeros((2, 5)), np.zeros(3)
    (tmp_path / "list").write_text(listed)
    assert phrase in cli("train", "solver.prototxt", cwd=tmp_path).stderr
