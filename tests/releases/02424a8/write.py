"""Writes this folder. It needs x86-64, nvcc, a cross compiler for AArch64, and the release itself:

PYTHONPATH=checkout/of/the/release python write.py [PART ...]
"""

import gzip
import json
import os
import re
import runpy
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx

import layoutc
from bench.lenet import MPIEXEC
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.extend import STANDARD
from layoutc.gradients import Backward
from layoutc.ir import interpret, to_text
from layoutc.train.onnx_nets import nets_of
from tests.networks.small import batchnorm_vectors, filters
from tests.support import assert_matches, normal
from tests.train import solvers

HERE, RELEASE = Path(__file__).parent, Path(layoutc.__file__).parents[1]
LAYOUTC = sys.executable, "-m", "layoutc"
TARGETS = {
    "x86_64": ("cpu:x86-64", "fp32"),
    "aarch64": ("cpu:aarch64", "fp32"),
    "avx512": ("cpu:avx512", "fp32"),
    "cuda": ("cuda:sm_80", "fp32"),
    "cuda-fp16": ("cuda:sm_80", "fp16"),
}


def wide_network():
    """A layer for each algorithm. Gives the model, and the pins for the CPU and for CUDA."""
    net, cpu, cuda = OnnxWriter(), {}, {}

    def pinned(layer, on_cpu, on_cuda=""):
        cpu[layer] = on_cpu
        if on_cuda is not None:
            cuda[layer] = on_cuda or on_cpu
        return layer

    x, picks = net.input("x", [2, 16, 8, 8]), net.input("picks", [3], np.int64)
    square = net.constant(filters(16, 16, 3, 3))
    x = pinned(net.Conv(x, square, pads=[1] * 4), "direct", "implicit")
    x = net.Relu(net.BatchNormalization(x, *batchnorm_vectors(16)))
    x = pinned(net.Conv(x, square, pads=[1] * 4), "winograd")
    x = pinned(net.Conv(x, square, pads=[1] * 4), "fused_winograd")
    x = pinned(net.Conv(x, square, pads=[1] * 4), "staged_winograd", None)
    x = pinned(net.Conv(x, square, pads=[1] * 4), "lowered", None)
    x = pinned(net.Conv(x, filters(16, 1, 3, 3), group=16, strides=[2, 1]), "sliding")
    x = pinned(net.MaxPool(x, kernel_shape=[2, 2]), "pooling")
    x = net.Resize(net.LRN(x, size=3), "", np.float32([1, 1, 2, 1]), mode="linear")
    image = pinned(x, "resampling")
    x = pinned(net.Gather(image, picks, axis=1), "gathering")
    x = pinned(net.Concat(x, net.Slice(x, *np.int64([[1], [2], [1]])), axis=1), "copy")
    x = net.Transpose(x, perm=[2, 0, 3, 1])
    x = pinned(net.Reshape(x, np.int64([4, 2, 20])), "alias")
    x = net.LSTM(x, filters(1, 16, 20), filters(1, 16, 4), hidden_size=4)
    x = net.Reshape(pinned(x, "stepping"), np.int64([2, 16]))
    x = pinned(net.MatMul(x, filters(16, 16)), "dense")
    x = pinned(net.CumSum(x, np.int64(1)), "running")
    x = net.MatMul(x, filters(16, 8))
    cuda[x] = "dot"
    best, places = net.node("TopK", x, np.int64([3]), results=2)
    outputs = {
        "image": net.Pad(image, np.int64([0, 0, 1, 0, 0, 0, 0, 1])),
        "mean": net.ReduceMean(image, axes=[2, 3]),
        "best": pinned(net.Softmax(pinned(best, "heap")), "reduction"),
        "places": places,
        "wave": pinned(net.Sin(x), "map"),
    }
    return net.model(outputs), cpu, cuda


def classifier():
    net = OnnxWriter()
    x = net.Conv(net.input("x", ["batch", 3, 6, 6]), filters(4, 3, 3, 3), normal(4))
    x = net.Flatten(net.Relu(x))
    return net.model({"y": net.Gemm(x, filters(5, 64), normal(5), transB=1)})


def trainable():
    net = OnnxWriter()
    x = net.Conv(net.input("x", [2, 16, 6, 6]), filters(16, 16, 3, 3), pads=[1] * 4)
    x = net.Relu(net.BatchNormalization(x, *batchnorm_vectors(16)))
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    return net.model({"y": net.Flatten(net.Conv(x, filters(4, 16, 3, 3)))})


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def write_graph(name, graph, inputs, pins_for):
    """As it is read and after selection, with its weights, inputs and outputs."""
    folder, weights, targets = HERE / "ir" / name, {}, {}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "read.ir").write_text(to_text(graph, weights))
    for label, (target, precision) in TARGETS.items():
        if name == "training" and precision != "fp32":  # which it does not offer
            continue
        pipeline, pins = STANDARD, pins_for(target)
        for layer, algorithm in pins.items():
            pipeline = pipeline.pinning(layer, algorithm=algorithm)
        compiler = Compiler(target_named(target, precision), pipeline=pipeline)
        selected = compiler.optimised(graph, compiler.select)
        (folder / f"{label}.ir").write_text(to_text(selected, weights))
        ops = {
            (x, n.algorithm.name): n.op.mnemonic
            for n in selected.nodes
            for x in n.sources
            if n.algorithm
        }
        listed = [f"{layer} {ops[layer, x]} {x}" for layer, x in pins.items()]
        targets[label] = {"target": target, "precision": precision, "pins": listed}
    write_json(folder / "targets.json", targets)
    outputs = interpret(graph, inputs)
    np.savez_compressed(folder / "weights.npz", **weights)
    np.savez_compressed(folder / "inputs.npz", **inputs)
    outputs = {k: x.astype(graph.outputs[k].type.dtype.numpy) for k, x in outputs.items()}
    np.savez_compressed(folder / "outputs.npz", **outputs)
    return outputs


def write_ir(scratch):
    model, cpu, cuda = wide_network()
    inputs = {"x": normal(2, 16, 8, 8), "picks": np.int64([5, -1, 0])}
    graph = layoutc.read(model)
    outputs = write_graph("inference", graph, inputs, lambda x: cuda if "cuda" in x else cpu)
    assert_matches(outputs, OnnxRuntime(model).run(inputs))

    nets, _ = nets_of(trainable(), 2, None, "euclidean", ())
    backward, forward = Backward(nets.training), nets.training
    learned = {
        k: x for k, x in forward.inputs.items() if k in nets.parameters and nets.parameters[k].rate
    }
    gradients = {f"gradient/{k}": x for k, x in backward.gradients("loss", learned)}
    graph = backward.net.finish({"loss": backward.graph.outputs["loss"], **gradients})
    inputs = {k: normal(*x.shape).astype(x.type.dtype.numpy) / 4 for k, x in graph.inputs.items()}
    cpu = {"conv0": "winograd_gradient", "conv4": "direct_gradient", "maxpool3": "unpooling"}
    write_graph(
        "training", graph, inputs, lambda x: {"maxpool3": "unpooling"} if "cuda" in x else cpu
    )


def write_libraries(scratch):
    """They are named for the network that classify.c expects."""
    (folder := HERE / "libraries").mkdir(exist_ok=True)
    onnx.save(classifier(), folder / "model.onnx")
    for label in ("x86_64", "aarch64", "cuda"):
        library = scratch / "resnet18.so"
        layoutc.compile(classifier(), target=TARGETS[label][0], output=library)
        (folder / f"{label}.so.gz").write_bytes(gzip.compress(library.read_bytes(), mtime=0))
    shutil.copy(scratch / "resnet18.h", folder)


def write_cache(scratch):
    """Built kernels are dropped: they are large, and their keys hold the code that built them."""
    (folder := HERE / "tuning").mkdir(exist_ok=True)
    onnx.save(wide_network()[0], model := folder / "model.onnx")
    options = "--tune", "--target", "cpu:x86-64", "-o", scratch / "tuned.so"
    command = sys.executable, HERE.parent / "elsewhere.py", "compile", model, *options
    subprocess.run(command, check=True, env=os.environ | {"LAYOUTC_CACHE": str(scratch)})
    with closing(sqlite3.connect(scratch / "cache-v1.sqlite")) as cache:
        cache.executescript("DELETE FROM kernels; VACUUM")
    shutil.copy(scratch / "cache-v1.sqlite", folder)


def write_checkpoints(scratch):
    """Each comes with the losses that the release itself went on to."""
    (folder := HERE / "checkpoints").mkdir(exist_ok=True)
    onnx.save(classifier(), folder / "model.onnx")
    settings = {"batch": 4, "type": "Adam", "base_lr": 0.01, "momentum": 0.9}
    trainer, x, y = layoutc.Trainer(classifier(), **settings), normal(4, 3, 6, 6), np.arange(4)
    for _ in range(3):
        trainer.step(x, y)
    trainer.checkpoint(folder / "trainer.state")
    np.savez(folder / "batch.npz", x=x, y=y)
    losses = [trainer.step(x, y) for _ in range(3)]
    runs = {"trainer": {"settings": settings, "iteration": 3, "losses": losses}}

    solvers.write(scratch, solvers.RANDOM, max_iter=8, snapshot=4, momentum=0.9, base_lr=0.02)
    for name, ranks, options in (
        ("alone", 1, []),
        ("bmuf", 2, ["--sync", "bmuf", "--block-size", "16"]),
    ):
        launcher = [MPIEXEC, "-n", str(ranks)] * (ranks > 1)
        command = *launcher, *LAYOUTC, "train", "solver.prototxt", "--json", *options
        report = json.loads(subprocess.check_output(command, cwd=scratch))
        shutil.copy(scratch / "solver_iter_4.solverstate", folder / f"{name}.solverstate")
        runs[name] = {"ranks": ranks, "options": options, "loss": report["loss"]}
    (folder / "lmdb").mkdir(exist_ok=True)
    for name in ("net.prototxt", "solver.prototxt", "lmdb/data.mdb"):
        shutil.copy(scratch / name, folder / name)
    write_json(folder / "runs.json", runs)


def write_interface(scratch):
    (folder := HERE / "examples").mkdir(exist_ok=True)
    for path in (*RELEASE.glob("examples/passes/*.py"), RELEASE / "examples/classify.c"):
        shutil.copy(path, folder)
    write_json(HERE / "passes.json", STANDARD.names)
    flags = {}
    for command in ("compile", "run", "verify", "explain", "bench", "train"):
        text = subprocess.check_output([*LAYOUTC, command, "--help"], text=True)
        starts = re.findall(r"^  (-\w, )?(--[\w-]+)", text, re.MULTILINE)
        flags[command] = " ".join(short.replace(",", "") + long for short, long in starts)
    write_json(HERE / "flags.json", flags)

    surface = runpy.run_path(str(HERE.parent / "surface.py"))
    lines = []
    for name, thing in surface["exposed"]().items():
        lines.append([name, None, None])
        lines += ([name, *member] for member in surface["describe"](thing).items())
    (HERE / "names.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


PARTS = {
    "ir": write_ir,
    "libraries": write_libraries,
    "cache": write_cache,
    "checkpoints": write_checkpoints,
    "interface": write_interface,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as temporary:
            os.environ["LAYOUTC_CACHE"] = temporary
            PARTS[part](Path(temporary))
