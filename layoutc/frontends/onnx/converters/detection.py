"""Converters for ops on boxes."""

import math
from functools import partial

from layoutc.building.choosing import flagged, taken, unravelled
from layoutc.building.network import Network
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ir.sizes import highest, minimum
from layoutc.ops import CheckIndex, Concat, NonMaxSuppression, RoiAlign


@converts("NonMaxSuppression")
def non_max_suppression(layer: OnnxLayer) -> Value:
    net, boxes, scores = layer.net, layer.input(0), layer.input(1)
    require(boxes.type.rank == scores.type.rank == 3, "its boxes and scores must have 3 axes")
    net.expect(boxes.shape[2], "==", 4, f"its boxes {boxes.type} must have 4 coordinates")
    corners = _corners(net, boxes, layer.attribute("center_point_box", 0))
    op = NonMaxSuppression(_most_kept(net, _scalar(layer, 2, DType.i64), scores.shape[2]))
    kept = net.add(
        op,
        net.reshape(corners, (boxes.shape[0], 1, boxes.shape[1], 4)),
        _eligible(net, scores, _scalar(layer, 4, scores.type.dtype)),
        _overlap_threshold(net, _scalar(layer, 3, boxes.type.dtype), boxes.type.dtype),
    )
    places = flagged(net, net.map(partial(call, "less_equal", 0), kept), "selected")
    image, label, _ = unravelled(net, places, kept.shape)
    columns = image, label, taken(net, net.reshape(kept, (kept.type.size,)), 0, places)
    return net.add(Concat(1), *(net.reshape(x, (places.shape[0], 1)) for x in columns))


def _scalar(layer: OnnxLayer, position: int, dtype: DType) -> Value | None:
    value = layer.optional(position)
    return value and layer.net.cast(layer.net.reshape(value, ()), dtype)


def _corners(net: Network, boxes: Value, is_centred: int) -> Value:
    require(is_centred in (0, 1), f"center_point_box is {is_centred}, not 0 or 1")
    first, second = (net.narrow(boxes, 2, start, 2) for start in (0, 2))
    if is_centred:
        ends = [net.map(lambda c, s, k=half: c + s * k, first, second) for half in (-0.5, 0.5)]
    else:
        ends = [net.map(partial(call, end), first, second) for end in ("min", "max")]
    return net.add(Concat(2), *ends)


def _most_kept(net: Network, limit: Value | None, total: int) -> int:
    if limit is None:
        return 0
    most = highest(total)
    within = net.map(lambda x: call("min", call("max", x, 0), most), limit)
    return minimum(net.read_size(within, "max_output_boxes", 0, most), total)


def _eligible(net: Network, scores: Value, threshold: Value | None) -> Value:
    """With NaN for those that are ruled out. With no threshold none is, and a NaN comes last."""
    if threshold is None:
        return net.map(lambda x: call("select", call("isnan", x), -math.inf, x), scores)
    return net.map(lambda x, t: call("select", call("less", t, x), x, math.nan), scores, threshold)


def _overlap_threshold(net: Network, given: Value | None, dtype: DType) -> Value:
    def is_outside(x: Formula) -> Formula:
        return call("invert", call("equal", x, call("min", call("max", x, 0), 1)))

    threshold = given or net.constant(0, dtype)
    is_bad = net.read_size(net.map(is_outside, threshold), "bad_iou_threshold", 0, 1)
    net.expect(is_bad, "==", 0, "its iou_threshold must be from 0 to 1")
    return threshold


@converts("RoiAlign")
def roi_align(layer: OnnxLayer) -> Value:
    net, (data, boxes, images) = layer.net, layer.all_inputs()
    require(data.type.rank == 4, f"its images must have 4 axes, not shape {data.shape}")
    require(boxes.type.rank == 2, f"its boxes must have 2 axes, not shape {boxes.shape}")
    net.expect(boxes.shape[1], "==", 4, f"its boxes {boxes.type} must have 4 coordinates")
    modes = ["half_pixel", "output_half_pixel"]
    mode = layer.choice("coordinate_transformation_mode", *modes[:: 1 if layer.opset >= 16 else -1])
    scale, shift = layer.attribute("spatial_scale", 1.0), 0.5 if mode == "half_pixel" else 0.0
    corners = net.map(lambda x: x * scale - shift, boxes)
    low, high = (net.narrow(corners, 1, start, 2) for start in (0, 2))
    sides = net.map(lambda a, b: b - a if shift else call("max", b - a, 1), low, high)
    op = RoiAlign(
        "mean" if layer.choice("mode", "avg", "max") == "avg" else "max",
        (layer.attribute("output_height", 1), layer.attribute("output_width", 1)),
        layer.attribute("sampling_ratio", 0),
    )
    # A negative index would count from the end, so it is moved to where it fails the check.
    count = data.shape[0]
    images = net.map(
        lambda x: call("select", call("less", x, 0), count, x), net.cast(images, DType.i64)
    )
    return net.add(op, data, net.add(Concat(1), low, sides), net.add(CheckIndex(count), images))
