"""LSTM and RNN, against the outputs and the training of Caffe 1.0. See `recurrent/write.py`."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import layoutc
from tests.caffe import nets
from tests.support import assert_matches, compiled, normal
from tests.train import solvers

FOLDER = Path(__file__).with_name("recurrent")


def stored(name, prefix):
    arrays = np.load(FOLDER / f"{name}.npz")
    return {k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)}


def weights_of(name):
    blobs = {}
    for key, array in stored(name, "weights/").items():
        blobs.setdefault(key.partition("/")[0], []).append(array)
    return blobs


def test_the_outputs_are_caffe_s(target, tmp_path):
    definition = (FOLDER / "deploy.prototxt").read_text()
    with pytest.warns(match="'plain' starts each run from zeros"):
        graph = nets.read(tmp_path, definition, weights_of("deploy"))
        model = compiled(graph, target).model
    actual, expected = model.run(stored("deploy", "inputs/")), stored("deploy", "outputs/")
    assert_matches(dict(sorted(actual.items())), dict(sorted(expected.items())))


def test_training_is_caffe_s_and_carries_the_state(cli, tmp_path):
    """Through an Embed, an LSTM, an RNN and a BatchReindex. Sequences span the batches."""
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.update(stored("train", "inputs/"))
    (tmp_path / "list.txt").write_text("data.h5\n")
    (tmp_path / "start.caffemodel").write_bytes(nets.caffemodel(weights_of("train")))
    net = (FOLDER / "train.prototxt").read_text()
    solvers.write(tmp_path, net, base_lr=0.5, momentum=0.5, max_iter=4, snapshot=2)
    assert (
        cli("train", "solver.prototxt", "--weights=start.caffemodel", cwd=tmp_path).returncode == 0
    )
    assert_matches(
        solvers.weights(tmp_path / "solver_iter_4.caffemodel"), stored("train", "learned/")
    )

    whole = (tmp_path / "solver_iter_4.solverstate").read_bytes()
    assert (
        cli(
            "train", "solver.prototxt", "--snapshot=solver_iter_2.solverstate", cwd=tmp_path
        ).returncode
        == 0
    )
    assert (tmp_path / "solver_iter_4.solverstate").read_bytes() == whole


@pytest.mark.parametrize(
    ("shapes", "settings", "phrase"),
    [
        ([(3, 2, 4)], "num_output: 2", "it takes 2 or 3 bottom"),
        ([(3, 2, 4), (2, 3)], "num_output: 2", r"second bottom must have shape \(3, 2\)"),
        ([(3, 2, 4), (3, 2)], "", "needs a num_output"),
        ([(3, 2, 4), (3, 2), (3, 5)], "num_output: 2", "needs a batch of 2"),
        ([(3, 2, 4), (3, 2), (2, 2), (2, 2)], "num_output: 2 expose_hidden: true", "first states"),
    ],
)
def test_a_wrong_layer(tmp_path, shapes, settings, phrase):
    definition = nets.one_layer(
        "LSTM", f"recurrent_param {{ {settings} }}", [normal(*x) for x in shapes]
    )
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        nets.read(tmp_path, definition, random_weights=True)
