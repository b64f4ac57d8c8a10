"""Small solvers, with their data."""

import numpy as np

from layoutc.frontends.caffe.weight_files import load_weights
from tests.caffe.nets import caffemodel
from tests.data.sets import pictures, raw, write_lmdb
from tests.support import normal

IMAGES, LABELS = pictures(22, 6, 6), np.arange(22) % 3


def layer(kind, name, bottoms, settings="", tops=None):
    wires = [f"bottom: '{x}'" for x in bottoms.split()] + [
        f"top: '{x}'" for x in (tops or name).split()
    ]
    return f"layer {{ name: '{name}' type: '{kind}' {' '.join(wires)} {settings} }}\n"


def data(transform="", batch=4):
    settings = f"transform_param {{ scale: 0.0078125 mean_value: 128 {transform} }} "
    settings += f"data_param {{ source: 'lmdb' batch_size: {batch} backend: LMDB }}"
    return layer("Data", "data", "", settings, "data label")


def dense(name, bottom, outputs=3, settings=""):
    fillers = "weight_filler { type: 'xavier' } bias_filler { type: 'gaussian' std: 0.1 }"
    return layer(
        "InnerProduct",
        name,
        bottom,
        f"inner_product_param {{ num_output: {outputs} {fillers} }} {settings}",
    )


LOSS = layer("SoftmaxWithLoss", "loss", "fc label")
LINEAR = data() + dense("fc", "data") + LOSS
CONV = "convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: 'msra' } }"
RANDOM = (
    data("crop_size: 5 mirror: true")
    + layer("Convolution", "conv", "data", CONV)
    + layer("BatchNorm", "bn", "conv")
    + layer("Dropout", "drop", "bn")
    + dense("fc", "drop")
    + LOSS
    + layer("Accuracy", "accuracy", "fc label", "include { phase: TEST }")
)


def write(folder, net, /, **settings):
    """Strings are quoted, but for the members of enums."""
    folder.mkdir(exist_ok=True)
    write_lmdb(folder / "lmdb", map(raw, IMAGES, LABELS))
    (folder / "net.prototxt").write_text(net)
    settings = {
        "net": "net.prototxt",
        "base_lr": 0.1,
        "lr_policy": "fixed",
        "max_iter": 1,
        "solver_mode": "CPU",
    } | settings
    lines = (
        f"{k}: {x if str(x) in ('CPU', 'GPU', 'HDF5') else repr(x)}\n" for k, x in settings.items()
    )
    (folder / "solver.prototxt").write_text("".join(lines))
    return folder


def weights(path):
    return {f"{name}/{at}": x for name, own in load_weights(path).items() for at, x in own.items()}


def linear_gradients(weights, rows):
    """Of `LINEAR`, in float64."""
    x = (IMAGES[rows].reshape(len(rows), -1) - 128.0) / 128
    powers = np.exp(x @ weights["fc/0"].T + weights["fc/1"])
    errors = (powers / powers.sum(1, keepdims=True) - np.eye(3)[LABELS[rows]]) / len(rows)
    return {"fc/0": errors.T @ x, "fc/1": errors.sum(0)}


def seeded_start(folder):
    start = {"fc/0": normal(3, 108) / 10, "fc/1": normal(3) / 10}
    (folder / "start.caffemodel").write_bytes(caffemodel({"fc": start.values()}))
    return {name: x.astype(np.float64) for name, x in start.items()}
