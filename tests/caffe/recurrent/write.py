"""Writes deploy.npz and train.npz. Run it in this folder, with the Python of Caffe 1.0."""

import os
import shutil
import tempfile
from pathlib import Path

import caffe
import h5py
import numpy as np

random = np.random.RandomState(0)
SOLVER = 'net: "train.prototxt" base_lr: 0.5 momentum: 0.5 lr_policy: "fixed" solver_mode: CPU'


def weights(net, prefix):
    blobs = ((name, at, x) for name, own in net.params.items() for at, x in enumerate(own))
    return {f"{prefix}/{name}/{at}": blob.data.copy() for name, at, blob in blobs}


def randomise(net):
    for blobs in net.params.values():
        for blob in blobs:
            blob.data[...] = random.uniform(-0.8, 0.8, blob.data.shape)
    return weights(net, "weights")


def named(prefix, arrays):
    return {f"{prefix}/{name}": np.float32(array) for name, array in arrays.items()}


net = caffe.Net("deploy.prototxt", caffe.TEST)
inputs = {name: random.randn(*net.blobs[name].data.shape) for name in net.inputs}
inputs["cont"] = random.rand(4, 3) < 0.7
first = randomise(net)
np.savez(
    "deploy.npz", **first, **named("inputs", inputs), **named("outputs", net.forward(**inputs))
)

inputs = {
    "words": random.randint(7, size=(12, 2)),
    "cont": random.rand(12, 2) < 0.8,
    "order": random.randint(4, size=12),
    "label": random.randint(5, size=(12, 2)),
}
home = Path.cwd()
with tempfile.TemporaryDirectory() as folder:
    shutil.copy("train.prototxt", folder)
    os.chdir(folder)
    with h5py.File("data.h5", "w") as file:
        file.update({name: np.float32(array) for name, array in inputs.items()})
    Path("list.txt").write_text("data.h5")
    Path("solver.prototxt").write_text(SOLVER)
    solver = caffe.get_solver("solver.prototxt")
    first = randomise(solver.net)
    solver.step(4)
    os.chdir(home)
np.savez("train.npz", **first, **named("inputs", inputs), **weights(solver.net, "learned"))
