"""Steps wait for each other as far as their memory needs, and no further."""

import itertools

import networkx as nx
import numpy as np
import pytest

import layoutc
from layoutc.codegen import target_named
from layoutc.codegen.kernel.routine import Role
from layoutc.codegen.plan.buffer_assignment import Address
from layoutc.compiler import Compiler
from layoutc.ir import Arg, Builder
from layoutc.ops import Elementwise
from tests.networks.small import odd_network
from tests.support import compiled, normal
from tests.trust.random_graphs import RandomGraph


def branches(count):
    builder = Builder()
    x = builder.input("x", (64, 1024))
    return builder.finish(
        {str(n): builder.add(Elementwise(Arg(0) * n), x) for n in range(2, count)}
    )


def test_independent_steps_depend_on_nothing_and_run_right():
    result, x = compiled(branches(13), threads=5), normal(64, 1024)
    assert [step.depends_on for step in result.program.steps] == [()] * 11
    for scale in range(1, 30):
        for name, y in result.model.run({"x": x * scale}).items():
            assert np.array_equal(y, x * scale * int(name))


def conflict(first, second):
    def accesses(step):
        for argument, place in zip(step.launch.arguments, step.arguments, strict=True):
            if isinstance(place, Address) and place.space in ("arena", "output"):
                start = place.offset << (40 if place.space == "output" else 0)
                yield place.space, start, start + argument.nbytes, argument.role is not Role.INPUT

    return any(
        a[0] == b[0] and a[1] < b[2] and b[1] < a[2] and (a[3] or b[3])
        for a, b in itertools.product(accesses(first), accesses(second))
    )


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
def test_every_two_steps_that_meet_in_memory_are_ordered(seed):
    model = odd_network(batch=1) if seed is None else RandomGraph(seed).model()
    steps = Compiler(target_named("cpu")).program(layoutc.read(model)).steps
    order = nx.DiGraph((before, at) for at, step in enumerate(steps) for before in step.depends_on)
    order.add_nodes_from(range(len(steps)))
    for (a, first), (b, second) in itertools.combinations(enumerate(steps), 2):
        assert nx.has_path(order, a, b) or not conflict(first, second)
        assert conflict(first, second) or not order.has_edge(a, b)
