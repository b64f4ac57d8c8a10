"""The converter for SSD's last layer, which decodes boxes and suppresses those that overlap."""

import math
from functools import partial

from layoutc.building.choosing import ascending, flagged, taken
from layoutc.building.network import Network
from layoutc.frontends.caffe.layer import CaffeLayer, converts
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ir.sizes import minimum
from layoutc.ops import Concat, Gather, NonMaxSuppression, Reduce, TopK
from layoutc.protos import Proto, enum_name

_OUT = -math.inf  # the score of what is no detection


@converts("DetectionOutput")
def detection_output(layer: CaffeLayer) -> Value:
    """Rows of image, label, score and corners, in order of image, label and falling score."""
    net, (offsets, scores, priors) = layer.net, layer.take(3)
    param = layer.proto.detection_output_param
    require(param.num_classes > 0, "it needs num_classes")
    require(param.keep_top_k != 0, "its keep_top_k cannot be 0")
    require(
        min(offsets.type.rank, scores.type.rank) > 1 and priors.type.rank > 2,
        "its bottoms must be offsets, scores and priors",
    )
    images, count, classes = offsets.shape[0], priors.shape[2] // 4, param.num_classes
    groups = 1 if param.share_location else classes
    net.expect(scores.shape[0], "==", images, "its offsets and scores differ in their batch")
    for name, value, each in ("offsets", offsets, 4 * groups), ("scores", scores, classes):
        problem = f"its {name} of shape {value.shape} do not fit {count} priors"
        net.expect(math.prod(value.shape[1:]), "==", count * each, problem)

    offsets = net.transpose(net.reshape(offsets, (images, count, groups, 4)), (0, 2, 1, 3))
    scores = net.transpose(net.reshape(scores, (images, count, classes)), (0, 2, 1))
    priors = net.reshape(net.narrow(priors, 0, 0, 1), (priors.shape[1], count, 4))
    boxes = _decoded(net, param, offsets, priors)
    boxes, scores = _suppressed(net, param, boxes, _confident(net, param, scores))
    return _listed(net, boxes, scores, param.keep_top_k)


def _decoded(net: Network, param: Proto, offsets: Value, priors: Value) -> Value:
    def halves(value: Value) -> list[Value]:
        return [net.narrow(value, value.type.rank - 1, start, 2) for start in (0, 2)]

    if not param.variance_encoded_in_target:
        offsets = net.map(lambda x, variance: x * variance, offsets, net.narrow(priors, 0, 1, 1))
    coding = enum_name(param, "code_type")

    def corner(is_high: bool, low: Formula, high: Formula, a: Formula, b: Formula) -> Formula:
        side, own, offset = high - low, (high if is_high else low), (b if is_high else a)
        if coding == "CENTER_SIZE":
            place = a * side + (low + high) / 2 + call("exp", b) * side / (2 if is_high else -2)
        else:
            place = own + (offset if coding == "CORNER" else offset * side)
        return call("min", call("max", place, 0), 1) if param.clip else place

    parts = *halves(net.narrow(priors, 0, 0, 1)), *halves(offsets)
    return net.add(Concat(3), *(net.map(partial(corner, x), *parts) for x in (False, True)))


def _confident(net: Network, param: Proto, scores: Value) -> Value:
    least = param.confidence_threshold if param.HasField("confidence_threshold") else _OUT

    def confident(score: Formula, label: Formula) -> Formula:
        is_object = call("invert", call("equal", label, param.background_label_id))
        return call("select", call("bit_and", is_object, call("less", least, score)), score, _OUT)

    return net.map(confident, scores, net.positions(scores, 1))


def _suppressed(net: Network, param: Proto, boxes: Value, scores: Value) -> tuple[Value, Value]:
    """For each image and class, the boxes that are kept and their scores, padded."""
    nms = param.nms_param
    require(nms.nms_threshold >= 0, "its nms_threshold cannot be negative")
    require(nms.top_k != 0, "its top_k cannot be 0")
    if nms.top_k > 0:
        scores, best = net.emit(TopK(2, minimum(nms.top_k, scores.shape[2]), largest=True), scores)
        boxes = _picked(net, boxes, 2, best)
    count = scores.shape[2] if param.keep_top_k < 0 else minimum(scores.shape[2], param.keep_top_k)
    eligible = net.map(lambda x: call("select", call("less", _OUT, x), x, math.nan), scores)
    threshold = net.constant(nms.nms_threshold, DType.f32)
    kept = net.add(NonMaxSuppression(count, nms.eta), boxes, eligible, threshold)
    places = net.map(lambda x: call("max", x, 0), kept)
    scores = net.add(Gather((2,)), scores, places)
    scores = net.map(lambda x, at: call("select", call("less", at, 0), _OUT, x), scores, kept)
    return _picked(net, boxes, 2, places), scores


def _listed(net: Network, boxes: Value, scores: Value, most: int) -> Value:
    """With no detection in the whole batch, each image gets a row of its number and -1s."""
    images, classes, each = scores.shape
    numbers = [net.positions(scores, axis, DType.f32) for axis in (0, 1)]
    columns = [net.expand(x, scores.shape) for x in (*numbers, scores)]
    rows = net.add(Concat(3), *(net.reshape(x, (*x.shape, 1)) for x in columns), boxes)
    rows = net.reshape(rows, (images, classes * each, 7))
    if most > 0:
        op = TopK(1, minimum(most, classes * each), largest=True)
        _, best = net.emit(op, net.reshape(scores, rows.shape[:2]))
        rows = _picked(net, rows, 1, ascending(net, best, 1)[0])

    def is_listed(score: Formula, highest: Formula, slot: Formula) -> Formula:
        stands_in = call("bit_and", call("equal", highest, _OUT), call("equal", slot, 0))
        return call("bit_or", call("less", _OUT, score), stands_in)

    def entry(x: Formula, highest: Formula, column: Formula) -> Formula:
        is_blank = call("bit_and", call("equal", highest, _OUT), call("less", 0, column))
        return call("select", is_blank, -1, x)

    scores = net.narrow(rows, 2, 2, 1)
    highest = net.add(Reduce((0, 1), "max"), scores)
    listed = flagged(
        net, net.map(is_listed, scores, highest, net.positions(rows, 1)), "detections", least=1
    )
    rows = taken(net, net.reshape(rows, (1, 1, scores.type.size, 7)), 2, listed)
    return net.map(entry, rows, highest, net.positions(rows, 3))


def _picked(net: Network, rows: Value, axis: int, indices: Value) -> Value:
    """Whole rows, which lie along the last axis."""
    return net.add(Gather((axis,)), rows, net.reshape(indices, (*indices.shape, 1)))
