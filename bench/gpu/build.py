"""Compiling a case into files that `measure` can run with no compiler."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import layoutc
from bench.corpus import MODELS
from bench.gpu.cases import Case, Outcome, Skipped, two_images
from bench.gpu.families import family_graph
from bench.gpu.networks import as_onnx
from bench.gpu.weightless import strip_weights
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from layoutc import passes
from layoutc.codegen import Destination, Target, target_named
from layoutc.compiler import Compiler
from layoutc.ir import Array, Graph, Node, interpret
from layoutc.ops import Dimshuffle

DECODER = "decoder"  # the family of run-time sizes and kept caches

Run = tuple[Mapping[str, Array], Mapping[str, Array]]  # inputs, and the outputs expected of them

_EACH = 3  # candidates of each algorithm
_NICENESS = 10  # the process that feeds the GPU must not wait for a core


def corpus_folder() -> Path | None:
    return Path(folder) if (folder := os.environ.get("LAYOUTC_CORPUS")) else None


def corpus_models(corpus: Path) -> list[str]:
    trained = sorted(
        path.parent.name
        for path in corpus.glob("caffe/*/deploy.prototxt")
        if path.with_name("expected.npz").exists() and any(path.parent.glob("weights.*"))
    )
    return [*(entry.name for entry in MODELS), *trained]


def build(case: Case, folder: Path, is_weightless: bool) -> Iterator[Outcome]:
    os.nice(_NICENESS)
    warnings.filterwarnings("ignore", ".*(not compiled in|cannot change the result)")
    if not case.is_check:
        _write_reference(case, folder)
    if not case.is_peer:
        precision: Any = case.precision
        target = target_named(case.target, precision)
        if case.kind == "layoutc":
            _write_network(case, target, folder, is_weightless)
        elif case.kind == "corpus":
            _write_corpus_model(case, target, folder)
        else:
            (_write_decoder if case.name == DECODER else _write_family)(case, target, folder)
    yield {}


def decoder() -> tuple[onnx.ModelProto, Graph]:
    """Keys that grow, a product with them, and a formula of their count."""
    net = OnnxWriter()
    new = net.input("x", [1, 2, "new", 8])
    keys = net.Concat(net.input("old_keys", [1, 2, "past", 8]), new, axis=2)
    count = net.Gather(net.Shape(keys), np.array(2))
    positions = net.Cast(net.Range(np.array(0), count, np.array(1)), to=onnx.TensorProto.FLOAT)
    scores = net.MatMul(new, net.Transpose(keys, perm=[0, 1, 3, 2]))
    model = net.model({"y": net.Add(scores, positions), "keys": keys})
    return model, layoutc.read(model, shapes={"new": (1, 9), "past": (0, 40)})


def _write_decoder(case: Case, target: Target, folder: Path) -> None:
    model, graph = decoder()
    Compiler(target, keep_cache=True).build(graph, _destination(case, folder))
    random, reference = np.random.default_rng(0), OnnxRuntime(model)
    keys, runs = np.zeros((1, 2, 0, 8), np.float32), []
    for new in (9, 1, 8):
        x, past = random.standard_normal((1, 2, new, 8), np.float32), np.array(keys.shape[2])
        expected = reference.run({"x": x, "old_keys": keys})
        keys = expected.pop("keys")
        runs.append(({"x": x, "past": past}, expected))
    _write_runs(case, folder, runs)


def _write_family(case: Case, target: Target, folder: Path) -> None:
    graph, inputs = family_graph(case.name, target, case.precision, 1 if case.is_small else _EACH)
    if not graph.outputs:
        raise Skipped("this target has no such kernel in this precision")
    target.write_trial(graph, case.file(folder, ".so"))
    _write_runs(case, folder, [(inputs, interpret(graph, inputs))])


def _write_corpus_model(case: Case, target: Target, folder: Path) -> None:
    if not (corpus := corpus_folder()):
        raise Skipped("LAYOUTC_CORPUS does not name the folder of real models")
    if entry := next((x for x in MODELS if x.name == case.name), None):
        model = entry.load(corpus, logits=True)
        graph = layoutc.read(model, shapes=entry.shapes_for(model))
        inputs = entry.inputs(graph)
        expected = OnnxRuntime(model).run(inputs)
    else:
        files = corpus / "caffe" / case.name
        inputs, expected = (dict(np.load(files / x)) for x in ("input.npz", "expected.npz"))
        graph = layoutc.read(
            files / "deploy.prototxt",
            weights=next(files.glob("weights.*")),
            shapes={name: array.shape for name, array in inputs.items()},
            outputs=list(expected),
        )
    Compiler(target).build(graph, _destination(case, folder))
    _write_runs(case, folder, [(inputs, expected)], entry.tolerance if entry else 0)


def _write_runs(case: Case, folder: Path, runs: Sequence[Run], tolerance: float = 0) -> None:
    arrays = {"tolerance": np.array(max(tolerance, TOLERANCES[case.precision]))}
    for at, (inputs, expected) in enumerate(runs):
        arrays |= {f"{at} input {name}": x for name, x in inputs.items()}
        arrays |= {
            f"{at} output {name}": x.astype(np.float32) if x.dtype.kind == "f" else x
            for name, x in expected.items()
        }
    np.savez(case.file(folder, ".npz"), allow_pickle=False, **arrays)


def _write_reference(case: Case, folder: Path) -> None:
    """Once for each network. Another process may be at it too, so it is written apart."""
    if not (path := case.reference_file(folder)).exists():
        network, own = case.network(), case.file(folder, ".npy")
        np.save(own, OnnxRuntime(as_onnx(network, 2)).run({"x": two_images(network)})["logits"])
        own.replace(path)


def _write_network(case: Case, target: Target, folder: Path, is_weightless: bool) -> None:
    """As the compiler does, but that each kernel is numbered, to be found with its estimate."""
    network, library = case.network(), case.file(folder, ".so")
    compiler = Compiler(target)
    graph = compiler.optimised(layoutc.read(as_onnx(network, case.batch)))
    plan, _ = compiler.select.problem(graph).solve()
    labels = {x: (f"#{at}", *(plan[x].covers or x).sources) for at, x in enumerate(plan)}
    selected = compiler.select.apply(graph, plan, labels)
    program = target.write_trial(passes.FoldConstants()(selected), library)
    costs = {labels[node][0]: candidate.cost for node, candidate in plan.items()}

    def estimate(node: Node) -> float:
        if isinstance(node.op, Dimshuffle) and list(node.op.perm) == sorted(node.op.perm):
            return target.kernels.copy(node.input_types[0], node.types[0].layout).cost
        return costs[node.sources[0]]

    case.file(folder, ".costs.json").write_text(json.dumps(list(map(estimate, program.nodes))))
    if is_weightless:
        strip_weights(library, selected, network)


def _destination(case: Case, folder: Path) -> Destination:
    return Destination.checked(case.file(folder, ".so"), "model")
