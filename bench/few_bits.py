"""Quantised and binary networks, and small libraries: `python -m bench.few_bits [SECTION]...`.

The section "calibrated" needs the corpus in LAYOUTC_CORPUS, and Debian's Fashion-MNIST.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx

import layoutc
from bench import lenet, quantisers, report
from bench.compare import inputs_for
from bench.exports import MINILM
from bench.networks import case
from bench.peers import Arrays, OnnxRuntime, OpenVino
from bench.side_by_side import Engine, median_times
from bench.writer import OnnxWriter
from layoutc.codegen.cpu.machine import host

NETWORKS = "ResNet-18", "ResNet-50", "MobileNetV2", f"{MINILM}, 128"
_SAMPLES = 4


def quantised(name: str, by_channel: bool) -> onnx.ModelProto:
    """As onnxruntime advises: a transformer dynamically, and the others statically."""
    model = case(name)
    if name.startswith(MINILM):
        return quantisers.dynamically(model, per_channel=by_channel)
    (image,) = layoutc.read(model).inputs.items()
    random = np.random.default_rng(1)
    samples = [{image[0]: random.random(image[1].shape, np.float32)} for _ in range(_SAMPLES)]
    return quantisers.statically(quantisers.optimised(model), samples, per_channel=by_channel)


def distance(engine: Engine, inputs: Arrays, expected: Arrays) -> float:
    """The root mean square of the first output's error, over that of the output."""
    actual, wanted = (next(iter(x.values())).ravel() for x in (engine.run(inputs), expected))
    return float(np.linalg.norm(actual - wanted) / np.linalg.norm(wanted))


def race(
    name: str, model: onnx.ModelProto, folder: Path, peers: dict[str, Any], **options: Any
) -> tuple[list[str], list[float]]:
    """A row of times and distances from the float model, and its ratios."""
    onnx.save(model, path := folder / "model.onnx")
    inputs = inputs_for(layoutc.compile(path, output=folder / "model.so", **options))
    expected, cells, ratios = OnnxRuntime(case(name)).run(inputs), [], []
    for threads in (1, 2):
        engines: dict[str, Engine] = {"layoutc": layoutc.load(folder / "model.so", threads=threads)}
        engines |= {label: peer(path, threads) for label, peer in peers.items()}
        ms = median_times(engines, inputs, threads)
        ratios.append(min(ms[label] for label in peers) / ms["layoutc"])
        cells += [*(f"{x:.1f}" for x in ms.values()), f"**{ratios[-1]:.2f}×**"]
    distances = (f"{distance(engine, inputs, expected):.1%}" for engine in engines.values())
    print(name, *(cells := [*cells, ", ".join(distances)]), flush=True)
    return cells, ratios


def race_table(races: Iterator[tuple[list[str], list[float]]], peers: dict[str, Any]) -> str:
    cells, ratios = zip(*races, strict=True)
    means = (f"**{geometric_mean(own):.2f}×**" for own in zip(*ratios, strict=True))
    rows = [[name, *own] for name, own in zip(NETWORKS, cells, strict=True)]
    rows.append(
        ["Geometric mean", *(x for mean in means for x in [""] * (1 + len(peers)) + [mean]), ""]
    )
    engines = ["layoutc", *peers]
    return report.table(["Network", *engines, "1 thread", *engines, "2 threads", "Errors"], rows)


def quantised_table(folder: Path, by_channel: bool) -> str:
    peers = {"onnxruntime": OnnxRuntime, "OpenVINO": OpenVino}
    return race_table((race(x, quantised(x, by_channel), folder, peers) for x in NETWORKS), peers)


def bfloat16_table(folder: Path) -> str:
    if "avx512bf16" not in host().extensions:
        return "This machine does not multiply bfloat16, so its speed is unmeasured.\n"
    peers = {"OpenVINO": lambda path, threads: OpenVino(path, threads, "bf16")}
    return race_table((race(x, case(x), folder, peers, precision="bf16") for x in NETWORKS), peers)


def binary_conv(side: int, channels: int = 256, is_binary: bool = True) -> onnx.ModelProto:
    net, random = OnnxWriter(), np.random.default_rng(0)
    weights = random.standard_normal((channels, channels, 3, 3), np.float32)
    x = net.input("x", [1, channels, side, side])
    operands = (net.Sign(x), np.sign(weights)) if is_binary else (x, weights)
    return net.model({"y": net.Conv(*operands, pads=[1] * 4)})


def binary_table(folder: Path) -> str:
    rows = []
    for side in (7, 14, 28, 56):
        paths = {"float32": folder / "float.so", "binary": folder / "binary.so"}
        for label, path in paths.items():
            model = layoutc.compile(binary_conv(side, is_binary=label == "binary"), output=path)
        inputs = {
            "x": np.random.default_rng(0).standard_normal(model.inputs["x"].shape, np.float32)
        }
        if not np.array_equal(
            model.run(inputs)["y"], OnnxRuntime(binary_conv(side)).run(inputs)["y"]
        ):
            sys.exit("the binary conv gives wrong results")
        rows.append([f"{side}×{side}"])
        for threads in (1, 2):
            engines = {label: layoutc.load(path, threads=threads) for label, path in paths.items()}
            ms = median_times(engines, inputs, threads)
            rows[-1] += [
                *(f"{x:.2f}" for x in ms.values()),
                f"**{ms['float32'] / ms['binary']:.1f}×**",
            ]
    return report.table(["Image", *paths, "1 thread", *paths, "2 threads"], rows)


def calibrated_table(folder: Path) -> str:
    lenet.prepare(Path(os.environ["LAYOUTC_CORPUS"]), folder)
    lenet.trained(folder, ranks=1, sync=None)
    own = folder / "examples/mnist"
    graph = layoutc.read(own / "lenet.prototxt", weights=own / "lenet_iter_10000.caffemodel")
    ((name, _),), scale = graph.inputs.items(), 1 / 256
    samples = layoutc.batches(own / "mnist_train_lmdb", scale=scale)
    models = {
        "fp32": layoutc.compile(graph),
        "int8": layoutc.compile(graph, precision="int8", calibrate=samples),
    }
    tests: list[Any] = list(layoutc.batches(own / "mnist_test_lmdb", 1000, scale=scale))
    ms = median_times(models, {name: tests[0][0]}, threads=2)

    def accuracy(model: layoutc.Model) -> float:
        guesses = (
            (*model.run({name: rows}).values(),)[0].argmax(1) == labels for rows, labels in tests
        )
        return float(np.mean(list(guesses)))

    rows = ([f"`{x}`", f"{accuracy(model):.2%}", f"{ms[x]:.1f}"] for x, model in models.items())
    return report.table(["`--precision`", "Accuracy", "1,000 images, ms"], rows)


def stored_table(folder: Path, name: str = "VGG-19") -> str:
    variants: dict[str, dict[str, Any]] = {
        "As it is": {},
        "`--winograd at-load`": {"winograd": "at-load"},
    }
    variants |= {f"`--store-weights {x}`": {"store_weights": x} for x in ("fp16", "int8", "int4")}
    graph, engines, rows = layoutc.read(case(name)), {}, []
    for at, (label, options) in enumerate(variants.items()):
        inputs = inputs_for(layoutc.compile(graph, output=(path := folder / f"{at}.so"), **options))
        started, engines[label] = time.perf_counter(), layoutc.load(path, threads=1)
        engines[label].run(inputs)
        rows.append(
            [label, f"{path.stat().st_size / 1e6:.0f}", f"{time.perf_counter() - started:.2f}"]
        )
    ms, expected = median_times(engines, inputs), engines["As it is"].run(inputs)
    for row, (label, engine) in zip(rows, engines.items(), strict=True):
        row += [f"{ms[label]:.0f}", f"{distance(engine, inputs, expected):.2%}"]
    return report.table([name, "Library, MB", "Load and first run, s", "Run, ms", "Error"], rows)


SECTIONS: dict[str, Callable[[Path], str]] = {
    "by-channel": lambda folder: quantised_table(folder, by_channel=True),
    "by-tensor": lambda folder: quantised_table(folder, by_channel=False),
    "bf16": bfloat16_table,
    "binary": binary_table,
    "calibrated": calibrated_table,
    "stored": stored_table,
}


def main(sections: list[str]) -> None:
    if unknown := set(sections) - set(SECTIONS):
        sys.exit(f"there is no section {min(unknown)}. The sections are {', '.join(SECTIONS)}.")
    for section in sections or SECTIONS:
        with tempfile.TemporaryDirectory() as folder:
            print(text := SECTIONS[section](Path(folder)))
        report.replace_section(section, text)


if __name__ == "__main__":
    main(sys.argv[1:])
