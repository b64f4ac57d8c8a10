"""A net read once over ranges gives what it gives when read at each size."""

import itertools

import numpy as np
import pytest

import layoutc
from layoutc.ir import interpret
from tests.caffe.nets import one_layer, read, run
from tests.caffe.test_layers import CASES
from tests.corpus import corpus_path
from tests.passes.checks import after_standard_passes
from tests.support import assert_matches, normal, random_inputs


@pytest.mark.parametrize(("kind", "settings", "bottoms", "blobs", "expected"), CASES)
def test_a_layer(tmp_path, kind, settings, bottoms, blobs, expected):
    """Every axis has a range, but for those that the weights span."""
    definition = one_layer(kind, settings, bottoms, len(expected))
    shapes = {
        f"x{at}": [n if blobs and axis == 1 else (1, 12) for axis, n in enumerate(x.shape)]
        for at, x in enumerate(bottoms)
    }
    if kind == "InnerProduct" or "num_axes: -1" in settings:
        with pytest.raises(layoutc.LayoutcError, match=r"layer 'it': .* takes no range"):
            read(tmp_path, definition, {"it": blobs}, shapes=shapes)
        return
    graph = read(tmp_path, definition, {"it": blobs}, shapes=shapes)
    for actual, wanted in zip(run(graph, *bottoms), expected, strict=True):
        assert actual.shape == np.shape(wanted)
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)


SIZED = [
    ("Pooling", f"pooling_param {{ pool: {pool} kernel_size: {size} stride: {stride} {more} }}")
    for pool, (size, stride), more in itertools.product(
        ["MAX", "AVE"], [(3, 2), (2, 3)], ["", "pad: 1", "pad_h: 0 pad_w: 1", "round_mode: FLOOR"]
    )
] + [
    ("SPP", "spp_param { pyramid_height: 3 }"),
    ("SPP", "spp_param { pyramid_height: 2 pool: AVE }"),
    ("Interp", "interp_param { zoom_factor: 3 shrink_factor: 2 pad_beg: -1 }"),
    ("Slice", "slice_param { axis: 2 }"),
]


@pytest.mark.parametrize(("kind", "settings"), SIZED)
def test_each_size_is_right_or_fails_as_it_would_alone(tmp_path, kind, settings):
    definition = one_layer(kind, settings, [normal(1, 2, 8, 8)], 1 + (kind == "Slice"))
    graph = read(tmp_path, definition, shapes={"x0": (1, 2, (1, 9), (1, 12))})
    for height in range(1, 10):
        x = normal(1, 2, height, height + 3)
        try:
            expected = run(read(tmp_path, definition, shapes={"x0": x.shape}), x)
        except layoutc.LayoutcError:
            with pytest.raises(layoutc.LayoutcError, match="does not hold"):
                run(graph, x)
            continue
        for actual, wanted in zip(run(graph, x), expected, strict=True):
            assert actual.shape == wanted.shape
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "mtcnn_det1",
        "squeezenet_v1_1",
        "wechat_sr",
        pytest.param("waifu2x_upconv7", marks=pytest.mark.sweep),
    ],
)
def test_a_real_net_through_the_passes(name):
    path = corpus_path(f"caffe/{name}/deploy.prototxt")
    ((input, value),) = layoutc.read(path, random_weights=True).inputs.items()
    ranges = (1, value.shape[1], (16, 640), (16, 640))
    graph = after_standard_passes(layoutc.read(path, random_weights=True, shapes={input: ranges}))
    for sides in (35, 48), (44, 33):
        fixed = layoutc.read(path, random_weights=True, shapes={input: ranges[:2] + sides})
        inputs = random_inputs(fixed)
        assert_matches(interpret(graph, inputs), interpret(fixed, inputs), 1e-5)
