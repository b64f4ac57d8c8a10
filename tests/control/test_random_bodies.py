"""Random nests of branches and loops whose values alias each other, against the interpreter.

Every value is a small matrix, so that any may be carried or stacked in place of any other.
"""

import operator
import random

import numpy as np
import pytest

from layoutc.building.control.bodies import OpenBody
from layoutc.building.control.branches import branch
from layoutc.building.control.loops import Trip, loop
from layoutc.building.network import Network
from layoutc.ir import DType, call, interpret
from layoutc.ops import Concat, MatMul, Reduce
from tests.support import assert_matches, compiled, normal


class Nest:
    def __init__(self, seed):
        self.net, self.side = Network(), 3 + seed % 2
        self.inputs = [self.net.input(name, (self.side, self.side)) for name in "xy"]
        counts = (self.net.input(name, (), DType.i64) for name in ("m", "n"))
        self.sizes = [self.net.read_size(count, "count", 0, 3) for count in counts]
        values = self.block(seed, self.inputs, depth=0)
        self.graph = self.net.finish({f"r{at}": x for at, x in enumerate(values[-6:])})

    def block(self, seed, visible, depth):
        """A loop's body is built several times, so each block has a generator of its own."""
        rng, values = random.Random(seed), list(visible)
        for _ in range(rng.randint(0, 3) if depth else 4):
            is_nested = depth < 3 and rng.random() < 0.8 / (1 + depth)
            make = rng.choice([self.loop, self.loop, self.branch]) if is_nested else self.plain
            values += make(rng, values, depth)
        return values

    def plain(self, rng, values, _):
        net, side, (a, b) = self.net, self.side, _some(rng, values, 2)
        match rng.randrange(6):
            case 0:
                return [net.transpose(a, (1, 0))]
            case 1:
                return [net.map(lambda x: call("sin", x), net.add(MatMul(), a, b))]
            case 2:
                return [net.narrow(net.add(Concat(0), a, b), 0, 1, side)]
            case 3:
                return [net.add(Concat(0), net.narrow(b, 0, 1, side - 1), net.narrow(a, 0, 0, 1))]
            case 4:
                return [net.constant(normal(side, side))]
        return [net.map(lambda x, y: (x - y) * 0.5 + 0.1, a, b)]

    def branch(self, rng, values, depth):
        bodies, count = [], rng.randint(1, 3)
        for _ in range(2):
            with self.net.nested() as nodes:
                results = _some(rng, self.block(rng.random(), values, depth + 1), count)
            bodies.append(OpenBody(nodes, results))
        return branch(self.net, rng.choice([*self.sizes, *self.net.trips]) % 2, *bodies)

    def loop(self, rng, values, depth):
        net, seed, stacked = self.net, rng.random(), rng.randint(0, 2)

        def step(index, state):
            own = random.Random(seed)
            inner = self.block(seed, [*values, *state], depth + 1)
            return Trip(_some(own, inner, len(state)), _some(own, inner, stacked))

        count = rng.choice([*self.sizes, 2])
        last, stacks = loop(net, count, _some(rng, values, rng.randint(1, 3)), step)
        weights = net.reshape(net.arange(count, DType.f32), (count, 1, 1))
        sums = (net.add(Reduce((0,), "sum"), net.map(operator.sub, x, weights)) for x in stacks)
        return [*last, *(net.reshape(x, (self.side, self.side)) for x in sums)]


def _some(rng, values, count):
    return rng.choices(values[-5:], k=count)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.sweep) for x in range(1, 60))]
)
def test_no_value_is_overwritten_while_it_is_needed(seed):
    nest = Nest(seed)
    model, side = compiled(nest.graph).model, nest.side
    for m, n in ((0, 1), (3, 2), (2, 3), (1, 0)):
        inputs = {"x": normal(side, side), "y": normal(side, side, seed=1)}
        inputs |= {"m": np.array(m), "n": np.array(n)}
        assert_matches(model.run(inputs), interpret(nest.graph, inputs))
