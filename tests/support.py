"""Compiling and comparing, as all tests do it."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import layoutc
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCE, relative_error
from layoutc.codegen import Destination, Program
from layoutc.codegen.cpu import cpu_target, machine_named
from layoutc.compiler import Compiler
from layoutc.ir import Graph
from layoutc.passes import STANDARD
from layoutc.passes.selection import Choices


@dataclass
class Compiled:
    model: layoutc.Model
    program: Program

    @property
    def nodes(self):
        return self.program.nodes

    @property
    def algorithms(self):
        return [node.algorithm.name for node in self.nodes]


def restricted(name, **parameters):
    """A CPU target that offers only the wanted algorithm, for the nodes that can have it."""
    target = cpu_target(machine_named("cpu"))
    every = target.kernels.candidates

    def candidates(node, choices):
        offered = every(node, choices)
        named = [c for c in offered if c.algorithm.name == name]
        wanted = set(parameters.items())
        return [c for c in named if wanted <= set(c.algorithm.parameters)] or offered

    target.kernels.candidates = candidates
    return target


def compiled(model, target=None, threads=2, pipeline=STANDARD, **choices):
    graph = model if isinstance(model, Graph) else layoutc.read(model)
    with tempfile.TemporaryDirectory() as folder:
        destination = Destination.checked(Path(folder, "model.so"), None)
        target = target or cpu_target(machine_named("cpu"))
        program = Compiler(target, Choices(**choices), pipeline).build(graph, destination).first
        return Compiled(layoutc.load(destination.library, threads=threads), program)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def random_inputs(graph):
    return {
        name: normal(*value.shape, seed=at).astype(value.type.dtype.numpy)
        for at, (name, value) in enumerate(graph.inputs.items())
    }


def assert_matches(actual, expected, tolerance=TOLERANCE):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert actual[name].shape == array.shape, name
        assert relative_error(actual[name], array) <= tolerance, name


def assert_matches_onnxruntime(model, **options):
    graph = layoutc.read(model)
    result, inputs = compiled(graph, **options), random_inputs(graph)
    assert_matches(result.model.run(inputs), OnnxRuntime(model).run(inputs))
    return result


def cli(*arguments, **options):
    """In a process of its own, which takes seconds if it imports the compiler."""
    command = [sys.executable, "-m", "layoutc", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)
