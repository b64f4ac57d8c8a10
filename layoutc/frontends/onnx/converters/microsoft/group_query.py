"""The converter for GroupQueryAttention, whose cache has a length of its own in each sample."""

from collections.abc import Sequence
from functools import partial
from operator import add

import numpy as np

from layoutc.building.network import Network
from layoutc.frontends.onnx.converters.microsoft.declaring import declares
from layoutc.frontends.onnx.converters.microsoft.heads import attend, parts, split_heads
from layoutc.frontends.onnx.converters.microsoft.rotary import rotated
from layoutc.frontends.onnx.layer import OnnxLayer
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ir.sizes import maximum
from layoutc.ops import CheckIndex, Concat

_OTHER_INPUTS = (
    "position_ids attention_bias head_sink k_scale v_scale q_norm_weight k_norm_weight "
    "query_seqlens"
)


@declares(
    "GroupQueryAttention",
    "query key value past_key past_value seqlens_k total_sequence_length cos_cache sin_cache "
    + _OTHER_INPUTS,
    only={
        **dict.fromkeys(_OTHER_INPUTS.split()),
        **dict.fromkeys(("k_quant_type", "v_quant_type"), b"NONE"),
        **dict.fromkeys(("kv_cache_bit_width", "qk_output", "sliding_window_cache"), 0),
        "causal": 1,
    },
    do_rotary=int,
    kv_num_heads=int,
    local_window_size=int,
    num_heads=int,
    qk_norm_epsilon=float,  # it has no effect without q_norm_weight
    rotary_interleaved=int,
    scale=float,
    smooth_softmax=int,
    softcap=float,
)
def group_query_attention(layer: OnnxLayer) -> Sequence[Value]:
    net, (query, key, value) = layer.net, _heads(layer)
    batch, _, length, _ = query.shape
    require(layer.attribute("smooth_softmax", 0) != 1, "smooth_softmax is not supported")
    net.expect(key.shape[2], "==", length, "it needs as many new keys as queries")
    room = past.shape[2] if (past := layer.optional(3)) else 0
    (total,) = layer.read(layer.input(6), "total_sequence_length", length, room + length)
    problem = f"{total} tokens in all do not fit {length} new ones and a past of {room}"
    net.expect(length, "<=", total, problem)
    net.expect(total, "<=", room + length, problem)

    # Each sample's last position, and the first of its new tokens. A short prompt is padded.
    lasts = net.add(CheckIndex(total), net.cast(layer.input(5), DType.i64))
    lasts = net.reshape(lasts, (batch, 1, 1, 1))
    starts = net.map(lambda last: call("max", last + 1 - length, 0), lasts)
    places = net.map(add, starts, net.positions(query, 2))
    if layer.attribute("do_rotary", 0):
        tables, rows = (layer.input(7), layer.input(8)), net.reshape(places, (batch, length))
        is_interleaved = layer.attribute("rotary_interleaved", 0)
        query, key = (rotated(net, x, rows, tables, is_interleaved) for x in (query, key))
    if past or layer.optional(4):
        key = _cached(net, layer.input(3), key, starts, maximum(room, total))
        value = _cached(net, layer.input(4), value, starts, maximum(room, total))
    return [attend(layer, query, key, value, partial(_masked, layer, places, lasts)), key, value]


def _heads(layer: OnnxLayer) -> list[Value]:
    counts = [layer.attribute("num_heads"), *[layer.attribute("kv_num_heads")] * 2]
    if layer.optional(1) or layer.optional(2):
        projected = [layer.input(at) for at in range(3)]
    else:
        size = layer.input().shape[-1] // sum(counts)
        projected = parts(layer.net, layer.input(), [count * size for count in counts])
    return [split_heads(layer.net, *pair) for pair in zip(projected, counts, strict=True)]


def _cached(net: Network, past: Value, new: Value, starts: Value, capacity: int) -> Value:
    """Each sample's past up to its start, then the new tokens, and then zeros."""
    room, length = past.shape[2], new.shape[2]
    places = net.reshape(net.arange(capacity), (capacity, 1))

    def source(at: Formula, start: Formula) -> Formula:
        return call(
            "select", call("less", at, start), at, call("min", at - start, length - 1) + room
        )

    moved = net.gather(net.add(Concat(2), past, new), {2: net.map(source, places, starts)})
    return net.map(
        lambda x, at, start: call("select", call("less", at, start + length), x, 0),
        moved,
        places,
        starts,
    )


def _masked(layer: OnnxLayer, places: Value, lasts: Value, scores: Value) -> Value:
    """A query sees the keys up to its own place, or the last `local_window_size` of those."""
    net, window = layer.net, layer.attribute("local_window_size", -1)
    lowest = float(np.finfo(scores.type.dtype.numpy).min)
    if cap := layer.attribute("softcap", 0.0):
        scores = net.map(lambda x: cap * call("tanh", x / cap), scores)

    def is_seen(key: Formula, place: Formula, last: Formula) -> Formula:
        is_past = call("less_equal", key, call("min", place, last))
        is_near = call("less", place - window, key)
        return call("bit_and", is_past, is_near) if window > 0 else is_past

    seen = net.map(is_seen, net.positions(scores, 3), places, lasts)
    return net.map(lambda x, keep: call("select", keep, x, lowest), scores, seen)
