"""Scaled dot-product attention, on tensors of shape (batch, heads, length, head size)."""

import math
from collections.abc import Callable, Sequence

from layoutc.building.network import Network
from layoutc.frontends.onnx.layer import OnnxLayer
from layoutc.ir import Value, require
from layoutc.ops import MatMul, Softmax


def split_heads(net: Network, data: Value, heads: int) -> Value:
    """From (batch, length, hidden size)."""
    require(data.type.rank == 3, f"{data.type} is not (batch, length, hidden size)")
    batch, length, hidden = data.shape
    require(heads > 0 and hidden % heads == 0, f"{hidden} channels do not fall into {heads} heads")
    return net.transpose(net.reshape(data, (batch, length, heads, hidden // heads)), (0, 2, 1, 3))


def join_heads(net: Network, data: Value) -> Value:
    batch, heads, length, size = data.shape
    return net.reshape(net.transpose(data, (0, 2, 1, 3)), (batch, length, heads * size))


def parts(net: Network, data: Value, widths: Sequence[int]) -> list[Value]:
    """The queries', keys' and values' shares of the last axis."""
    axis = data.type.rank - 1
    require(sum(widths) == data.shape[axis], f"{data.type} has no parts {tuple(widths)} wide")
    return [net.narrow(data, axis, sum(widths[:at]), width) for at, width in enumerate(widths)]


def attend(
    layer: OnnxLayer, query: Value, key: Value, value: Value, masked: Callable[[Value], Value]
) -> Value:
    """`masked` alters the scores. The query heads that share a key head act as one longer head."""
    net, (batch, heads, length, size) = layer.net, query.shape
    _, groups, total, _ = key.shape
    require(heads % groups == 0, f"{heads} heads do not fall into {groups} groups")
    rows = (batch, groups, heads // groups * length)
    scale = layer.attribute("scale", 0.0) or 1 / math.sqrt(size)

    scores = net.add(MatMul(), net.reshape(query, (*rows, size)), net.transpose(key, (0, 1, 3, 2)))
    scores = net.reshape(net.map(lambda x: x * scale, scores), (batch, heads, length, total))
    weights = net.add(Softmax((3,)), masked(scores))
    mixed = net.add(MatMul(), net.reshape(weights, (*rows, total)), value)
    return join_heads(net, net.reshape(mixed, (batch, heads, length, value.shape[3])))
