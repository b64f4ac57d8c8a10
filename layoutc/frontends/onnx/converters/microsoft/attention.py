"""Converters for Attention, which projects its input, and MultiHeadAttention, which does not."""

from collections.abc import Sequence
from functools import partial
from operator import add

import numpy as np

from layoutc.building.network import Network
from layoutc.frontends.onnx.converters.microsoft.declaring import declares
from layoutc.frontends.onnx.converters.microsoft.heads import attend, parts, split_heads
from layoutc.frontends.onnx.layer import OnnxLayer
from layoutc.ir import Value, call, require
from layoutc.ir.sizes import may_equal
from layoutc.ops import Concat, MatMul


@declares(
    "Attention",
    "input weights bias mask_index past attention_bias past_sequence_length",
    only={"past_sequence_length": None, "past_present_share_buffer": 0, "do_rotary": 0},
    mask_filter_value=float,
    num_heads=int,
    qkv_hidden_sizes=list[int],
    rotary_embedding_dim=int,  # it has no effect without do_rotary
    scale=float,
    unidirectional=int,
)
def attention(layer: OnnxLayer) -> Sequence[Value]:
    net, data, weights = layer.net, layer.input(0), layer.input(1)
    widths = layer.attribute("qkv_hidden_sizes", None) or [weights.shape[-1] // 3] * 3
    projected = [net.add(MatMul(), data, net.with_rank(x, 3)) for x in parts(net, weights, widths)]
    query, key, value = _biased_heads(layer, projected, layer.optional(2), widths)
    masked = partial(_masked, layer, layer.optional(3), layer.optional(5))
    past = layer.optional(4)
    if not (past or any(layer.proto.output[1:])):
        return [attend(layer, query, key, value, masked)]
    present = net.add(Concat(0), net.with_rank(key, 5), net.with_rank(value, 5))
    if past:
        present = net.add(Concat(3), past, present)
        key, value = (net.take(present, 0, at) for at in range(2))
    return [attend(layer, query, key, value, masked), present]


@declares(
    "MultiHeadAttention",
    "query key value bias key_padding_mask attention_bias past_key past_value "
    "past_sequence_length cache_indirection",
    only={"past_sequence_length": None, "cache_indirection": None},
    mask_filter_value=float,
    num_heads=int,
    scale=float,
    unidirectional=int,
)
def multi_head_attention(layer: OnnxLayer) -> Sequence[Value]:
    net, projected = layer.net, _unpacked(layer)
    hidden, value = projected[0].shape[-1], projected[2]
    widths = hidden, hidden, value.shape[-1] * (value.shape[1] if value.type.rank == 4 else 1)
    query, key, value = _biased_heads(layer, projected, layer.optional(3), widths)
    if layer.attribute("unidirectional", 0):
        problem = "unidirectional attention needs as many new keys as queries"
        net.expect(key.shape[2], "==", query.shape[2], problem)
    if layer.optional(6) or layer.optional(7):
        key = net.add(Concat(2), layer.input(6), key)
        value = net.add(Concat(2), layer.input(7), value)
    masked = partial(_masked, layer, layer.optional(4), layer.optional(5))
    return [attend(layer, query, key, value, masked), key, value]


def _unpacked(layer: OnnxLayer) -> list[Value]:
    """Queries, keys and values, of which the last two or all three may come in one tensor."""
    net, unpacked = layer.net, []
    for given in filter(None, layer.inputs[:3]):
        if given.type.rank != 5:
            unpacked.append(given)
            continue
        batch, length, heads, count, size = given.shape
        packed = (net.take(given, 3, at) for at in range(count))
        unpacked += [net.reshape(x, (batch, length, heads * size)) for x in packed]
    require(len(unpacked) == 3, "it needs a query, a key and a value, apart or packed")
    return unpacked


def _biased_heads(
    layer: OnnxLayer, projected: Sequence[Value], bias: Value | None, widths: Sequence[int]
) -> list[Value]:
    """Keys and values that come in heads are from a cache, and have had their bias."""
    net, heads = layer.net, layer.attribute("num_heads")
    biases = parts(net, bias, widths) if bias else [None] * 3
    return [
        x if x.type.rank == 4 else split_heads(net, net.map(add, x, own) if own else x, heads)
        for x, own in zip(projected, biases, strict=True)
    ]


def _masked(layer: OnnxLayer, mask: Value | None, bias: Value | None, scores: Value) -> Value:
    """Padding is only discouraged, by `mask_filter_value`. The future gets the lowest float."""
    net, dtype = layer.net, scores.type.dtype
    lowest = float(np.finfo(dtype.numpy).min)
    penalty = net.constant(0, dtype)
    if mask:
        filtered = net.constant(max(layer.attribute("mask_filter_value", -1e4), lowest), dtype)
        penalty = net.map(partial(call, "select"), _attended(net, mask, scores), penalty, filtered)
    if is_causal := layer.attribute("unidirectional", 0):
        past = scores.shape[3] - scores.shape[2]
        penalty = net.map(
            lambda x, row, column: call("select", call("less", row + past, column), lowest, x),
            penalty,
            net.positions(scores, 2),
            net.positions(scores, 3),
        )
    if mask or is_causal:
        scores = net.map(add, scores, penalty)
    return net.map(add, scores, bias) if bias else scores


def _attended(net: Network, mask: Value, scores: Value) -> Value:
    """Which keys are not padding, shaped to broadcast against the scores."""
    require(1 <= mask.type.rank <= 3, f"a mask of rank {mask.type.rank} is not supported")
    if mask.type.rank > 1:  # (batch, keys) or (batch, queries, keys)
        shape = (mask.shape[0], *[1] * (4 - mask.type.rank), *mask.shape[1:])
        return net.map(lambda x: call("less", 0, x), net.reshape(mask, shape))

    # Where each sample's keys end, then perhaps where they start, or offsets for packed batches.
    batch, (size,) = scores.shape[0], mask.shape
    misfit = (size - batch) * (size - 2 * batch) * (size - 3 * batch - 2)
    net.expect(misfit, "==", 0, f"a mask of {size} lengths does not fit a batch of {batch}")
    ends, last = (
        net.reshape(net.narrow(mask, 0, start, batch), (batch, 1, 1, 1))
        for start in (0, size - batch)
    )
    keys = net.positions(scores, 3, mask.type.dtype)
    is_within = net.map(partial(call, "less"), keys, ends)
    if not may_equal(size, 2 * batch):
        return is_within
    starts = net.map(lambda x: call("select", call("equal", size, 2 * batch), x, 0), last)
    is_started = net.map(partial(call, "less_equal"), starts, keys)
    return net.map(partial(call, "bit_and"), is_started, is_within)
