"""Random ops: their generator, their distributions, and when they repeat."""

import math

import numpy as np
import onnx.parser
import pytest

import layoutc
from layoutc.building.network import Network
from layoutc.building.random import philox
from layoutc.ir import DType, interpret
from tests.onnx.ranged import model_of
from tests.support import assert_matches, compiled, normal

COUNT = 200_000
SPREAD = 5 / math.sqrt(COUNT)  # five standard errors of a mean, for a variance of 1


def graph_of(build, *feeds):
    model, shapes = model_of(build, feeds)
    return layoutc.read(model, shapes=shapes)


def drawn(load, build, **feed):
    return list(load(graph_of(build, feed))(feed).values())


def distance(samples, cdf):
    """Kolmogorov and Smirnov's."""
    return abs(cdf(np.sort(samples, None)) - np.linspace(0, 1, samples.size)).max()


def correlation(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1])


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        (0, 0, 0x6CD10DF2_FF1DAE59),
        (2**64 - 1, 2**32 - 1, 0xAB4FD7AD_2C3F628B),
        (0x85A308D3_243F6A88, 0x13198A2E, 0xF62A4C12_DD7CE038),
    ],
)
def test_philox_gives_the_known_answers_of_random123(counter, key, expected):
    net = Network()
    assert philox(net, *(net.constant(x, DType.u64) for x in (counter, key))).constant == expected


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_uniform_numbers_fill_their_interval(load, dtype):
    like = np.zeros((400, 500), dtype)
    (x,) = drawn(load, lambda net, x: net.RandomUniformLike(x, low=-2.0, high=1.0), x=like)
    assert -2 <= x.min() <= x.max() < 1
    assert distance(x.astype("f8"), lambda y: (y + 2) / 3) < SPREAD / 2
    assert max(correlation(x[1:], x[:-1]), correlation(x[:, 1:], x[:, :-1])) < SPREAD


def test_normal_numbers_of_two_nodes_are_independent(load):
    def build(net, _):
        return [net.RandomNormal(shape=[COUNT], mean=3.0, scale=2.0) for _ in range(2)]

    a, b = drawn(load, build, x=normal(1))
    erf = np.vectorize(math.erf)
    assert distance(a, lambda y: (1 + erf((y - 3) / math.sqrt(8))) / 2) < SPREAD / 2
    assert correlation(a, b) < SPREAD


def test_bernoulli_draws_ones_with_the_given_chances(load):
    chances = np.float32([0, 0.1, 0.75, 1])
    (x,) = drawn(load, lambda net, x: net.Bernoulli(x), x=np.tile(chances, (COUNT, 1)))
    assert abs(x.mean(0, "f8") - chances).max() < SPREAD / 2
    assert not x[:, 0].any()
    assert x[:, 3].all()


@pytest.mark.parametrize("classes", [[1], [5], [4100], [1, 70, 200]])
def test_multinomial_follows_the_softmax(load, classes):
    feeds = [{"x": 2 * normal(2, n) + 100} for n in classes]
    run = load(graph_of(lambda net, x: net.Multinomial(x, sample_size=10_000), *feeds))
    for feed in feeds:
        feed["x"][0, 1::3] = feed["x"][1, 2::2] = -np.inf
        for logits, chosen in zip(feed["x"], run(feed)["y0"], strict=True):
            weights, counts = np.exp(logits - 100.0), np.bincount(chosen, minlength=logits.size)
            assert not counts[weights == 0].any()
            assert abs(np.cumsum(counts / chosen.size - weights / weights.sum())).max() < 0.025


def test_dropout_follows_its_inputs(load):
    feed = {"x": normal(COUNT), "ratio": np.array(0.2, "f4"), "training": np.array(True)}
    run = load(graph_of(lambda net, *x: net.node("Dropout", *x, results=2), feed))
    thinned, mask = run(feed).values()
    assert abs(mask.mean() - 0.8) < SPREAD / 2
    np.testing.assert_allclose(thinned, feed["x"] * mask / 0.8, rtol=1e-6)
    whole, mask = run(feed | {"training": np.array(False)}).values()
    assert mask.all()
    assert np.array_equal(whole, feed["x"])


def test_the_seed_chooses_the_numbers():
    def numbers(seed):
        graph = graph_of(lambda net, x: net.RandomUniformLike(x, seed=seed), feed)
        return interpret(graph, feed)["y0"]

    feed = {"x": normal(COUNT)}
    assert np.array_equal(numbers(1.0), numbers(1.0))
    assert correlation(numbers(1.0), numbers(1.5)) < SPREAD


@pytest.mark.parametrize("trips", [2, 40])
def test_each_trip_of_a_loop_draws_anew(trips):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 19]>
        sampler (float[70] x) => (float[{trips}, 70] y) <int64 count = {{{trips}}}> {{
            y = Loop(count, "") <body = trip (int64 i, bool go) => (bool next, float[70] drawn) {{
                next = Identity(go)
                drawn = RandomNormalLike<seed = 1.0>(x)
            }}>
        }}""")
    numbers = interpret(layoutc.read(model), {"x": normal(70)})["y"]
    assert len(np.unique(numbers, axis=0)) == trips


@pytest.mark.parametrize(
    "target", ["cpu", pytest.param("cuda", marks=pytest.mark.sweep)], indirect=True
)
def test_each_run_draws_anew_and_each_context_alike(target):
    feed = {"x": normal(50, 200)}
    graph = graph_of(lambda net, x: net.RandomUniformLike(x), feed)
    one, other = (compiled(graph, target, threads).model for threads in (1, 3))
    runs = [one.run(feed)["y0"] for _ in range(3)]
    assert_matches({"y0": runs[0]}, interpret(graph, feed), tolerance=0)
    assert max(correlation(runs[0], runs[1]), correlation(runs[1], runs[2])) < 0.05
    assert all(np.array_equal(other.run(feed)["y0"], x) for x in runs)
