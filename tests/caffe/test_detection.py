"""SSD's layers against OpenCV, and SegNet's against NumPy."""

import numpy as np
import pytest

import layoutc
from layoutc.frontends.caffe.importer import import_net
from layoutc.frontends.caffe.loader import load_net
from layoutc.frontends.caffe.weights import RandomWeights
from layoutc.frontends.interface import Interface
from layoutc.ir import interpret
from tests.caffe.nets import caffemodel, one_layer, read, run
from tests.corpus import corpus_path
from tests.support import assert_matches, compiled, normal

# OpenCV clips unless it is told not to.
PRIORS = "min_size: 9 max_size: 17 aspect_ratio: [2, 3] variance: [0.1, 0.15, 0.2, 0.3] clip: false"
HEAD = """
input: 'offsets' input_shape {{ dim: [2, {offsets}] }}
input: 'scores' input_shape {{ dim: [2, 480] }}
input: 'cells' input_shape {{ dim: [1, 1, 4, 5] }}
input: 'image' input_shape {{ dim: [1, 1, 30, 40] }}
layer {{ name: 'priors' type: 'PriorBox' bottom: 'cells' bottom: 'image' top: 'priors'
        prior_box_param {{ {priors} }} }}
layer {{ name: 'found' type: 'DetectionOutput' top: 'found'
        bottom: 'offsets' bottom: 'scores' bottom: 'priors'
        detection_output_param {{ num_classes: 4 {settings} }} }}
"""


def by_opencv(folder, inputs):
    """Of the definition and weights that `read` has written."""
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("this OpenCV does not read Caffe's files")
    files = (folder / "net.prototxt", *folder.glob("net.caffemodel"))
    net = cv2.dnn.readNetFromCaffe(*map(str, files))
    for name, array in inputs.items():
        net.setInput(array, name)
    return net.forward()


def assert_same_detections(actual, expected):
    """OpenCV pads its rows, and orders them in its own way."""
    rows = expected[0, 0][expected[0, 0].any(1)]
    rows = rows[np.lexsort((-rows[:, 2], rows[:, 1], rows[:, 0]))]
    assert len(rows) >= 20
    np.testing.assert_allclose(actual, rows[None, None], atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        PRIORS,
        "min_size: [4, 12] aspect_ratio: [2, 1] flip: false clip: true step: 7 variance: 1",
        "min_size: [4, 9] max_size: [9, 20] variance: 1 step_h: 5 step_w: 9 offset: 0 clip: false",
    ],
)
def test_prior_box(tmp_path, settings):
    bottoms = normal(1, 1, 4, 5), normal(1, 3, 30, 40)
    graph = read(tmp_path, one_layer("PriorBox", f"prior_box_param {{ {settings} }}", bottoms))
    expected = by_opencv(tmp_path, dict(zip(graph.inputs, bottoms, strict=True)))
    np.testing.assert_allclose(*run(graph, *bottoms), expected, atol=1e-6)


def test_priors_follow_the_size_of_each_run(tmp_path):
    bottoms = normal(1, 1, 4, 5), normal(1, 3, 30, 40)
    definition = one_layer("PriorBox", f"prior_box_param {{ {PRIORS} }}", bottoms)
    ranges = {"x0": (1, 1, (1, 9), (1, 9)), "x1": (1, 3, (8, 64), (8, 64))}
    fixed, ranged = (run(read(tmp_path, definition, shapes=x), *bottoms) for x in ({}, ranges))
    np.testing.assert_allclose(ranged, fixed, atol=1e-6)


def head(folder, settings, groups=1):
    text = HEAD.format(offsets=480 * groups, priors=PRIORS, settings=settings)
    inputs = {"offsets": normal(2, 480 * groups), "scores": normal(2, 480) / 4 + 0.3}
    inputs |= {"cells": normal(1, 1, 4, 5), "image": normal(1, 1, 30, 40)}
    return read(folder, text), inputs


@pytest.mark.parametrize(
    ("settings", "groups"),
    [
        ("code_type: CENTER_SIZE keep_top_k: 30 nms_param { nms_threshold: 0.3 top_k: 25 }", 1),
        ("code_type: CORNER keep_top_k: 400 nms_param { nms_threshold: 0.1 } clip: true", 1),
        ("code_type: CENTER_SIZE keep_top_k: 99 nms_param { nms_threshold: 0.2 }", 4),
    ],
)
def test_detection_output(tmp_path, settings, groups):
    shared = f"share_location: {str(groups == 1).lower()} background_label_id: 1"
    graph, inputs = head(tmp_path, f"{settings} {shared} confidence_threshold: 0.4", groups)
    assert_same_detections(*run(graph, *inputs.values()), by_opencv(tmp_path, inputs))


@pytest.mark.sweep
def test_detection_output_compiles(target, tmp_path):
    settings = "keep_top_k: 30 confidence_threshold: 0.4 nms_param { top_k: 25 eta: 0.9 }"
    graph, inputs = head(tmp_path, settings)
    model = compiled(graph, target).model
    for feeds in inputs, inputs | {"scores": 0 * inputs["scores"]}:
        assert_matches(model.run({x: feeds[x] for x in model.inputs}), interpret(graph, feeds))


def test_a_batch_with_no_detection_has_a_row_for_each_image(tmp_path):
    graph, inputs = head(tmp_path, "confidence_threshold: 9")
    assert run(graph, *inputs.values())[0].tolist() == [[[[0] + [-1] * 6, [1] + [-1] * 6]]]


@pytest.mark.parametrize("is_encoded", [False, True])
def test_offsets_may_scale_with_the_prior_and_the_threshold_may_decay(tmp_path, is_encoded):
    """OpenCV has neither. The first box overlaps the others by 0.78 and 0.45."""
    priors = np.float32([[np.tile([0, 0, 0.5, 0.5], 3), np.full(12, 0.5)]])
    offsets = np.float32([[0, 0, 0, 0, 0.25, 0, 0.25, 0, 0, 0.75, 0, 0.75]])
    bottoms = offsets / (1 + is_encoded), np.float32([[0.9, 0.8, 0.7]]), priors
    settings = "detection_output_param { num_classes: 1 background_label_id: -1 "
    settings += f"variance_encoded_in_target: {int(is_encoded)} "
    settings += "code_type: CORNER_SIZE nms_param { nms_threshold: 0.8 eta: 0.6 } }"
    (found,) = run(read(tmp_path, one_layer("DetectionOutput", settings, bottoms)), *bottoms)
    expected = [[0, 0, 0.9, 0, 0, 0.5, 0.5], [0, 0, 0.7, 0, 0.1875, 0.5, 0.6875]]
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-6)


class Seeded(RandomWeights):
    """Weights that are large enough for scores to differ, kept by layer."""

    def __init__(self):
        super().__init__()
        self.blobs = {}

    def arrays(self, layer, blobs):
        gain = np.float32(1.42 if layer.type == "Convolution" else 1)
        self.blobs[layer.name] = [gain * x for x in super().arrays(layer, blobs)]
        return self.blobs[layer.name]


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_mobilenet_ssd_matches_opencv(tmp_path, is_compiled):
    path, weights = corpus_path("caffe", "mobilenet_ssd/deploy.prototxt"), Seeded()
    import_net(load_net(path), weights, Interface())
    graph = read(tmp_path, path.read_text(), caffemodel(weights.blobs))
    inputs = {"data": normal(1, 3, 300, 300)}
    (found,) = (
        compiled(graph).model.run(inputs).values() if is_compiled else run(graph, inputs["data"])
    )
    assert len(set(found[0, 0, :, 1])) > 1
    assert_same_detections(found, by_opencv(tmp_path, inputs))


SEGNET = """
input: 'x' input_shape {{ dim: [2, 3, {height}, 6] }}
layer {{ name: 'pool' type: 'Pooling' bottom: 'x' top: 'pooled' top: 'mask'
        pooling_param {{ pool: MAX kernel_size: 2 stride: 2 }} }}
layer {{ name: 'bn' type: 'BN' bottom: 'pooled' top: 'pooled' bn_param {{ bn_mode: INFERENCE }} }}
layer {{ name: 'up' type: 'Upsample' bottom: 'pooled' bottom: 'mask' top: 'y'
        upsample_param {{ {settings} }} }}
"""


@pytest.mark.parametrize(
    ("height", "settings"),
    [
        (4, ""),
        (4, "scale_h: 2 scale_w: 2"),
        (5, "scale: 2 pad_out_h: true"),
        (5, "scale: 2 upsample_h: 5 upsample_w: 6"),
    ],
)
def test_segnet_puts_each_maximum_back(tmp_path, height, settings):
    x, blobs = normal(2, 3, height, 6), [normal(1, 3, 1, 1, seed=at) for at in range(2)]
    graph = read(tmp_path, SEGNET.format(height=height, settings=settings), {"bn": blobs})
    even = np.pad(x, [(0, 0), (0, 0), (0, height % 2), (0, 0)], constant_values=-np.inf)
    maxima = even.reshape(2, 3, -1, 2, 3, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)[:, :, :height]
    expected = np.where(x == maxima, x * blobs[0] + blobs[1], 0)
    np.testing.assert_allclose(*run(graph, x), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "settings", "count", "message"),
    [
        ("PriorBox", "prior_box_param { aspect_ratio: 2 }", 2, "positive sizes"),
        ("PriorBox", "prior_box_param { min_size: 2 step: 1 step_h: 1 }", 2, "step_h or step_w"),
        ("DetectionOutput", "detection_output_param { num_classes: 3 }", 3, "do not fit 1 priors"),
        ("Upsample", "upsample_param { scale: 3 pad_out_h: true }", 2, "pad_out needs scale 2"),
        ("Upsample", "upsample_param { scale: 2 upsample_h: 3 }", 1, "only a scale"),
        ("BN", "", 1, "bn_mode: INFERENCE"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, kind, settings, count, message):
    with pytest.raises(layoutc.LayoutcError, match=message):
        read(tmp_path, one_layer(kind, settings, [normal(1, 2, 4, 4)] * count))
