"""Arithmetic on run-time sizes, held against the same arithmetic on numbers."""

import itertools
import operator
import random

import numpy as np
import pytest

from layoutc.building.network import Network
from layoutc.ir import (
    Arg,
    DType,
    Guard,
    InvalidIR,
    Symbol,
    Undecided,
    from_text,
    interpret,
    to_text,
)
from layoutc.ir.sampling import sizes_near
from layoutc.ir.sizes import highest, lowest, maximum, minimum, substituted
from layoutc.ops import Concat

H, W = Symbol("h", 1, 12, 4), Symbol("w", 0, 9, 3)
h, w = H.size, W.size


def random_expression(rng, depth):
    """As a function, to be applied to sizes and to numbers alike."""
    if not depth:
        number = rng.randint(-3, 9)
        return rng.choice([lambda a, b: a, lambda a, b: b, lambda a, b: number])
    left, right = (random_expression(rng, rng.randrange(depth)) for _ in range(2))
    divisor = rng.choice([-2, 2, 3, 4, 8])
    combine = rng.choice(
        [
            *(operator.add, operator.sub, operator.mul, minimum, maximum),
            lambda x, y: (x + y) // divisor,
            lambda x, _: x % divisor,
            lambda x, y: x // maximum(y, 1),
        ]
    )
    return lambda a, b: combine(left(a, b), right(a, b))


def test_simplifying_keeps_every_value_and_bounds_hold():
    for seed in range(400):
        expression = random_expression(random.Random(seed), 5)
        size = expression(h, w)
        printed = compile(str(size), "size", "eval")
        for a, b in itertools.product(range(1, 13), range(10)):
            value = expression(a, b)
            assert substituted(size, {H: a, W: b}) == value, (seed, size)
            assert lowest(size) <= value <= highest(size), (seed, size)
            assert eval(printed, {"h": a, "w": b, "minimum": min, "maximum": max}) == value


def test_equal_sizes_have_one_form():
    assert (h + 2 - 3) // 2 + 1 == -(-h // 2)
    assert ((h + 1) // 2 + 1) // 2 == (h + 3) // 4
    assert (32 * h + 1) // 2 == 16 * h
    assert 12 * h * (w + h) // (4 * (w + h)) == 3 * h
    assert minimum(h, 2**63 - 1) == h and minimum(h // 2, h) == h // 2
    assert h - h == 0 and type(h - h) is int


def test_what_depends_on_the_run_is_not_guessed():
    assert h > 0 and h <= 12 and h and 4 * ((h + 3) // 4) >= h
    for use in (lambda: h > 5, lambda: bool(w), lambda: range(h), lambda: float(h)):
        with pytest.raises(Undecided):
            use()


def pairs_of_rows():
    net = Network()
    x, y = net.input("x", (h, 3)), net.input("y", (w, 3))
    pairs = net.reshape(net.add(Concat(0), x, y), ((h + w) // 2, 6))
    count = net.read_size(net.input("k", (), DType.i64), "k", 0, 6)
    scaled = net.map(lambda x: x / minimum(h, 5), net.narrow(pairs, 1, 0, count))
    return net.finish({"z": scaled, "s": net.sizes([h, -w]), "i": net.arange(w)}).pruned()


def test_a_graph_runs_at_any_size_that_keeps_its_guards():
    graph = from_text(text := to_text(pairs_of_rows()))
    assert to_text(graph) == text and text.startswith("layoutc-ir 2\nsize h = 1..12, usually 4")
    assert sum(isinstance(node.op, Guard) for node in graph.nodes) == 1
    inputs = {"x": np.ones((4, 3)), "y": np.ones((0, 3)), "k": np.array(5)}
    results = interpret(graph, inputs)
    assert np.array_equal(results["z"], np.full((2, 5), 0.25))
    assert results["s"].tolist() == [4, 0] and not results["i"].size
    for name, array, problem in (
        ("x", np.ones((3, 3)), "cannot be reshaped"),
        ("x", np.ones((14, 3)), "from 1 to 12"),
        ("k", np.array(7), "k is 7"),
    ):
        with pytest.raises(InvalidIR, match=problem):
            interpret(graph, inputs | {name: array})


def test_samples_keep_the_guards():
    sizes = sizes_near(pairs_of_rows(), lambda symbol: symbol.high)
    assert (sizes[H], sizes[W]) == (12, 8)


def test_formulas_differ_if_their_sizes_only_read_the_same():
    """Kernels are shared by equality, also between the models that one target compiles."""
    short, long = (Symbol("x0", 1, high, 4).size for high in (8, 9))
    assert Arg(0) + short == Arg(0) + short
    assert len({Arg(0) + short, Arg(0) + long, Arg(0) + Arg(0)}) == 3
