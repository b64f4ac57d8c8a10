"""Running an op in the ways that a target offers, all in one library."""

import random
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import layoutc
from bench.peers import TOLERANCE, relative_error
from layoutc.codegen import CpuTarget, Destination, machine_named, plan_program, write_library
from layoutc.ir import Array, Builder, DType, interpret, verify
from layoutc.passes import FoldConstants, Select
from layoutc.passes.selection import Choices

# Any CPU runs the tilings of any other: LLVM splits vectors that are too wide for it.
MACHINES = [
    replace(machine_named("cpu"), lanes=lanes, registers=registers)
    for lanes, registers in ((4, 32), (8, 16), (16, 32))
]


@dataclass
class Fixed:
    """An operand that is a constant, and not an input."""

    array: Array


def check_candidates(op, *operands, machine=None, each=4, tolerance=TOLERANCE):
    """Compare `each` candidates of every algorithm with the reference. Gives those algorithms."""
    target = CpuTarget(machine or machine_named("cpu"))
    builder = Builder()
    feeds = {f"x{at}": x for at, x in enumerate(operands) if not isinstance(x, Fixed)}
    inputs = [
        builder.constant(x.array)
        if isinstance(x, Fixed)
        else builder.input(f"x{at}", x.shape, DType.of(x.dtype))
        for at, x in enumerate(operands)
    ]
    probe = builder.node(op, inputs)
    expected = interpret(builder.finish(dict(enumerate(probe.outputs))), feeds)

    offered = defaultdict(list)
    for candidate in target.candidates(probe, Choices()):
        offered[candidate.algorithm].append(candidate)
    sample = random.Random(repr(op)).sample
    chosen = [c for group in offered.values() for c in sample(group, min(each, len(group)))]
    assert chosen, "the target has no kernel"
    plan = {builder.node(op, inputs): candidate for candidate in chosen}
    outputs = {f"{n} {v.index}": v for n, node in enumerate(plan) for v in node.outputs}
    graph = Select(target).apply(builder.finish(outputs).pruned(), plan)

    for name, actual in _run(FoldConstants()(graph), target, feeds).items():
        number, index = map(int, name.split())
        assert_close(actual, expected[index], tolerance, chosen[number])
    return set(offered)


def _run(graph, target, feeds):
    verify(graph)
    with tempfile.TemporaryDirectory() as folder:
        destination = Destination.checked(Path(folder, "model.so"), None)
        write_library(plan_program(graph, target), destination, lambda *_: None)
        model = layoutc.load(destination.library, threads=2)
    # A first run leaves NaN all over the arena, to show up any read of what was not written.
    model.run({name: x * np.nan if x.dtype.kind == "f" else x for name, x in feeds.items()})
    return model.run(feeds)


def assert_close(actual, expected, tolerance, label):
    assert actual.shape == expected.shape, label
    exact = ~np.isfinite(expected) if expected.dtype.kind == "f" else np.ones_like(expected, bool)
    np.testing.assert_array_equal(actual[exact], expected[exact], str(label))
    if not exact.all():
        assert relative_error(actual[~exact], expected[~exact]) <= tolerance, label
