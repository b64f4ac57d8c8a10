"""A decoder whose cache stays in the context."""

import importlib.util

import numpy as np
import pytest

import layoutc
from bench import decoder, generation
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCE
from bench.writer import OnnxWriter
from layoutc.caching import keep_caches
from layoutc.codegen import Destination
from layoutc.compiler import Compiler
from layoutc.ops import Attention, Overwrite, PrefixMatMul
from tests.support import assert_matches, normal

SHAPES = {"new": (1, 9), "past": (0, 40)}


def attention(repeats=1, also=None):
    """Two heads of keys and values, each for `repeats` heads of queries."""
    net = OnnxWriter()
    x, queries = net.input("x", [1, 2, "new", 8]), net.input("q", [1, 2 * repeats, "new", 8])
    keys = net.Concat(net.input("old_keys", [1, 2, "past", 8]), net.Neg(x), axis=2)
    values = net.Concat(net.input("old_values", [1, 2, "past", 8]), net.Relu(x), axis=2)

    def repeated(cache):
        if repeats == 1:
            return cache
        copies = net.Expand(net.Unsqueeze(cache, np.int64([2])), np.int64([1, 1, repeats, 1, 1]))
        return net.Reshape(copies, np.int64([1, 2 * repeats, -1, 8]))

    scaled = net.Mul(net.Transpose(repeated(keys), perm=[0, 1, 3, 2]), np.float32(0.3))
    y = net.MatMul(net.Softmax(net.MatMul(queries, scaled)), repeated(values))
    others = {"other": also(net, keys)} if also else {}
    return net.model({"y": y, **others, "keys": keys, "values": values})


def built(source, target, path):
    graph = layoutc.read(source, shapes=SHAPES)
    bundle = Compiler(target, keep_cache=True).build(graph, Destination.checked(path, None))
    return layoutc.load(path), bundle.first


def cache_readers(program):
    caches = {node.output for node in program.nodes if isinstance(node.op, Overwrite)}
    assert len(caches) == 2
    return [node for node in program.nodes if caches.intersection(node.inputs)]


def check(model, source, heads, steps, tolerance=TOLERANCE):
    peer, cache = OnnxRuntime(source), dict.fromkeys(("keys", "values"), normal(1, 2, 0, 8))
    for at, (past, new) in enumerate(steps):
        inputs = {"x": normal(1, 2, new, 8, seed=at), "q": normal(1, heads, new, 8, seed=at + 9)}
        expected = peer.run(inputs | {f"old_{name}": x[:, :, :past] for name, x in cache.items()})
        cache = {name: expected.pop(name) for name in cache}
        assert_matches(model.run(inputs | {"past": past}), expected, tolerance)


@pytest.mark.parametrize("repeats", [1, pytest.param(3, marks=pytest.mark.sweep)])
def test_it_is_appended_to_and_read_in_place(target, tmp_path, repeats):
    model, program = built(source := attention(repeats), target, tmp_path / "model.so")
    assert (list(model.inputs), list(model.outputs)) == (["x", "q", "past"], ["y"])
    # It goes on, goes back, and starts again.
    check(model, source, 2 * repeats, [(0, 9), (9, 1), (10, 8), (18, 1), (4, 2), (0, 1), (1, 3)])
    readers = [type(node.op) for node in cache_readers(program)]
    assert readers == ([Attention] if target.emitter.runtime == "cuda" else [PrefixMatMul] * 2)

    inputs = {"x": normal(1, 2, 1, 8), "q": normal(1, 2 * repeats, 1, 8), "past": 5}
    with pytest.raises(layoutc.LayoutcError, match=r"does not hold that much.*past is 5"):
        model.run(inputs)
    with pytest.raises(layoutc.LayoutcError, match="past is -1, and must be from 0 to 40"):
        model.run(inputs | {"past": -1})
    assert model.run(inputs | {"past": 4})["y"].shape == (1, 2 * repeats, 1, 8)


def test_another_reader_gets_a_copy():
    source = attention(also=lambda net, keys: net.ReduceMax(keys, keepdims=0))
    with pytest.warns(UserWarning, match="still copies it"):
        model = layoutc.compile(layoutc.read(source, shapes=SHAPES), keep_cache=True)
    check(model, source, 2, [(0, 3), (3, 1)])


def test_a_past_that_was_first_joined_to_nothing_is_kept():
    """transformers starts each cache as an empty tensor."""
    net = OnnxWriter()
    past = net.Concat(np.zeros((0, 8), np.float32), net.input("old", ["past", 8]), axis=0)
    x = net.input("x", ["new", 8])
    cache = net.Concat(past, x, axis=0)
    source = net.model({"y": net.MatMul(x, net.Transpose(cache)), "cache": cache})
    graph = keep_caches(layoutc.read(source, shapes=SHAPES)).graph
    assert any(isinstance(node.op, PrefixMatMul) for node in graph.nodes)


def test_a_model_without_one_is_refused():
    graph = layoutc.read(attention(), shapes={"new": 1, "past": 7})
    with pytest.raises(layoutc.LayoutcError, match="no cache to keep"):
        layoutc.compile(graph, keep_cache=True)


@pytest.mark.sweep
def test_the_example_gives_the_tokens_that_onnxruntime_does(tmp_path):
    if not (decoder.EXPORTS / "distilgpt2.onnx").exists() and not importlib.util.find_spec("torch"):
        pytest.skip("exporting distilgpt2 needs the `exports` extra")
    program = generation.build_example(decoder.distilgpt2(), tmp_path)
    tokens, _ = generation.from_example(program, threads=2, count=50)
    assert tokens == generation.from_peer(OnnxRuntime(decoder.distilgpt2()), 50)[0]
