"""Scatters, and max pooling's indices and inverse."""

import numpy as np
import pytest

import layoutc
from layoutc.ops import Scatter
from tests.onnx.ranged import check, model_of
from tests.support import normal


def indices(extent, *shape):
    return np.random.default_rng(0).integers(-extent, extent, shape)


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_rows_at_repeated_indices(load, reduction):
    feeds = (
        {"x": normal(n, 3, 5), "i": indices(min(n, 3), k, 2, 2), "u": normal(k, 2, 5)}
        for n, k in [(2, 7), (9, 0), (1, 1), (5, 40)]
    )
    check(load, lambda net, *x: net.ScatterND(*x, reduction=reduction), *feeds)


def test_fewer_elements_than_the_data(load):
    feeds = (
        {"x": normal(n, 4, m), "i": indices(m, n, 3, 6).astype("i4"), "u": normal(n, 3, 6)}
        for n, m in [(2, 7), (1, 1), (5, 3)]
    )
    check(load, lambda net, *x: net.ScatterElements(*x, axis=-1, reduction="mul"), *feeds)


@pytest.mark.parametrize(("reduction", "expected"), [("add", [1, 1, 1]), ("mul", [0, 0, 1])])
def test_booleans_reduce_by_or_and_and(load, reduction, expected):
    x, updates = np.array([1, 0, 1], bool), np.array([0, 1, 0, 1], bool)
    check(
        load,
        lambda net, *x: net.ScatterElements(*x, reduction=reduction),
        {"x": x, "i": np.array([0, 1, 1, 2]), "u": updates},
        reference=lambda **_: np.array(expected, bool),
    )


@pytest.mark.parametrize("dtype", ["i1", "i8", "u8"])
def test_a_mean_of_integers_rounds_down_and_does_not_overflow(load, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, updates = [high, low, 5], [high, high - 1, low + 1]
    check(
        load,
        lambda net, *x: net.ScatterElements(*x, reduction="mean"),
        {"x": np.array(x, dtype), "i": np.array([0, 0, 1]), "u": np.array(updates, dtype)},
        reference=lambda **_: np.array([high - 1, low, 5], dtype),
    )


def test_indices_of_no_depth_update_the_whole(load):
    feed = {"x": normal(3, 2), "i": np.zeros((4, 0), np.int64), "u": normal(4, 3, 2)}
    check(
        load,
        lambda net, *x: net.ScatterND(*x, reduction="add"),
        feed,
        reference=lambda x, i, u: x + u.sum(0),
    )


def test_constant_indices_are_a_gather():
    feed = {"x": normal(4, 3), "u": normal(2, 3)}
    model, _ = model_of(lambda net, x, u: net.ScatterND(x, np.array([[3], [1]]), u), [feed])
    assert not any(isinstance(node.op, Scatter) for node in layoutc.read(model).nodes)


def test_a_bad_index_fails_the_run(load):
    feed = {"x": normal(4, 3), "i": np.array([[1], [4]]), "u": normal(2, 3)}
    model, _ = model_of(lambda net, *x: net.ScatterND(*x), [feed])
    with pytest.raises(layoutc.LayoutcError, match=r"index|indices"):
        load(layoutc.read(model))(feed)


def test_a_circular_cache_wraps_around(load):
    def written(cache, new, starts):
        cache = cache.copy()
        for row, own, start in zip(cache, new, starts, strict=True):
            row[:, (start + np.arange(own.shape[1])) % row.shape[1]] = own
        return cache

    feeds = (
        {"cache": normal(2, 3, n, 4), "new": normal(2, 3, k, 4), "starts": np.array([1, 12])}
        for n, k in [(5, 4), (7, 1), (4, 3)]
    )
    check(
        load,
        lambda net, *x: net.TensorScatter(*x, mode="circular"),
        *feeds,
        reference=written,
        opset=24,
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
        {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 2, 1, 0], "storage_order": 1},
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [2, 1, 3], "strides": [1, 2, 2], "storage_order": 1},
        {"kernel_shape": [4], "pads": [3, 1]},
    ],
)
@pytest.mark.parametrize("sizes", [[(2, 8, 9)], [(1, 7, 12), (3, 10, 5)]])
def test_the_indices_of_maxima_with_ties(load, attributes, sizes):
    rank = len(attributes["kernel_shape"])
    feeds = ({"x": normal(n, 3, *(h, w, 6)[:rank]).round()} for n, h, w in sizes)
    check(load, lambda net, x: net.node("MaxPool", x, results=2, **attributes), *feeds)


def test_a_maximum_never_lies_in_the_padding(load):
    def build(net, x):
        return net.node("MaxPool", x, results=2, kernel_shape=[3], dilations=[2], pads=[2, 2])[1]

    feed = {"x": np.full((1, 1, 5), -np.inf, np.float32)}
    check(load, build, feed, reference=lambda x: np.array([[[0, 1, 0, 1, 2]]]))


@pytest.mark.parametrize("is_shaped", [False, True])
def test_unpooling_puts_maxima_back(load, is_shaped):
    def build(net, x):
        window = {"kernel_shape": [3, 2], "strides": [2, 2]}
        pooled = net.node("MaxPool", x, results=2, **window)
        return net.MaxUnpool(*pooled, *([net.Shape(x)] if is_shaped else []), **window)

    odd = int(is_shaped)
    check(load, build, {"x": normal(2, 3, 7, 6 + odd)}, {"x": normal(1, 3, 11 + odd, 4)})
