"""A network's heaviest layers as selection leaves them, and what their kernels come to."""

import itertools
import math
import tempfile
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np

import layoutc
from bench.candidates import Fixed, Trial
from bench.sass.listing import Listing, listings
from bench.tolerance import relative_error
from layoutc.codegen import Target
from layoutc.codegen.cuda import Gpu, cuda_target, find_nvcc
from layoutc.codegen.cuda.emit.source import module_source
from layoutc.compiler import Compiler
from layoutc.ir import Array, Graph, Node, Shape, Value
from layoutc.ops import Contraction, Conv
from layoutc.passes import FoldConstants
from layoutc.passes.selection import Candidate, Choices

BATCH = 32
_LAYERS = 10


@dataclass(frozen=True)
class Counts:
    """What the stand-in saw of one layer."""

    conflicts: int  # passes through shared memory beyond the fewest possible
    coalescing: float  # the bytes asked for, over those of the 32-byte sectors touched
    error: float


def heaviest_layers(graph: Graph, target: Target) -> list[Node]:
    """Of different shapes. Winograd is off, so that each is the problem that CUTLASS solves."""
    compiler = Compiler(target, Choices(winograd=False))
    selected = compiler.optimised(graph, compiler.select, FoldConstants())
    layers = [node for node in selected.nodes if isinstance(node.op, Contraction)]
    distinct = {(node.inputs[0].shape, node.inputs[1].shape): node for node in reversed(layers)}
    return sorted(distinct.values(), key=lambda node: -math.prod(gemm_shape(node)))[:_LAYERS]


def gemm_shape(node: Node) -> tuple[int, int, int]:
    """m, n and k."""
    result, weights = node.output.type, node.inputs[1].type
    n = result.shape[1]
    return result.size // n, n, weights.size // n


def machine_code(nodes: list[Node], gpu: Gpu) -> list[Listing]:
    """For each node, that of the launch which multiplies."""
    kernels = cuda_target(gpu).kernels
    launches = [kernels.lower(node).launches for node in nodes]
    names = {launch: f"kernel{at}" for at, launch in enumerate(itertools.chain(*launches))}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "layers.cu")
        source.write_text(module_source(names))
        find_nvcc().build(source, gpu)
        code = listings(source.with_suffix(".fatbin"))
    return [max((code[names[x]] for x in own), key=lambda x: x.products) for own in launches]


def counted(node: Node, gpu: Gpu) -> Counts:
    """Runs a share of the layer, scheduled as for that share of the GPU, on the stand-in."""
    assert node.algorithm
    target = cuda_target(replace(gpu, multiprocessors=gpu.multiprocessors // BATCH))
    layouts = [tuple(type.layout for type in types) for types in (node.input_types, node.types)]
    candidate = Candidate(node.algorithm, layouts[0], layouts[1], cost=0)
    operands = [_operand(value, _share_of(node, value)) for value in node.inputs]
    trial = Trial.of(target, node.op, operands, lambda _: [candidate])

    driver = import_module("tests.standin").driver()
    with (
        tempfile.TemporaryDirectory() as folder,
        driver.configured(capability=gpu.capabilities[0], counts=1),
    ):
        steps = target.write_trial(trial.graph, path := Path(folder, "layer.so")).steps
        ((name, result),) = layoutc.load(path).run(trial.inputs).items()
    # The other steps bring the operands into their layouts.
    symbols = target.emitter.symbols(step.launch for step in steps)
    own = {symbols[step.launch] for step in steps if step.node.op == node.op}
    launches = [launch for launch in driver.take_launches() if launch.kernel in own]
    return Counts(
        conflicts=sum(x.shared_passes - x.ideal_shared_passes for x in launches),
        coalescing=sum(x.asked_bytes for x in launches) / sum(x.moved_bytes for x in launches),
        error=relative_error(result, trial.expected[name]),
    )


def _share_of(node: Node, operand: Value) -> Shape:
    """One image of a convolution's batch, or as few of a dense layer's columns."""
    first, *rest = operand.shape
    if isinstance(node.op, Conv):
        return (first if operand.constant is not None else 1, *rest)
    return operand.shape if operand is node.inputs[0] else (first, rest[0] // BATCH)


def _operand(value: Value, shape: Shape) -> Array | Fixed:
    array = np.random.default_rng(0).standard_normal(shape).astype(value.type.dtype.numpy)
    return array if value.constant is None else Fixed(array)
