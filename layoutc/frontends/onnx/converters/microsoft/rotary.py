"""The converter for rotary position embeddings."""

from operator import add

from layoutc.building.network import Network
from layoutc.frontends.onnx.converters.microsoft.declaring import declares
from layoutc.frontends.onnx.converters.microsoft.heads import join_heads, split_heads
from layoutc.frontends.onnx.layer import OnnxLayer
from layoutc.ir import Value, require
from layoutc.ops import Concat


@declares(
    "RotaryEmbedding",
    "input position_ids cos_cache sin_cache",
    only={"is_packed_batching": 0, "scale": 1.0},
    interleaved=int,
    num_heads=int,
    rotary_embedding_dim=int,
)
def rotary_embedding(layer: OnnxLayer) -> Value:
    net, data, positions = layer.net, layer.input(0), layer.input(1)
    tables = layer.input(2), layer.input(3)
    turned = 2 * tables[0].shape[-1]
    if is_joined := data.type.rank == 3:
        data = split_heads(net, data, layer.attribute("num_heads", 0) or data.shape[2] // turned)
    wanted = layer.attribute("rotary_embedding_dim", 0) or data.shape[-1]
    require(turned == wanted, f"its caches turn {turned} channels of a head, and not {wanted}")
    if positions.type.rank < 2:  # only the first position
        positions = net.map(add, net.reshape(positions, (1, 1)), net.arange(data.shape[2]))
    result = rotated(net, data, positions, tables, layer.attribute("interleaved", 0))
    return join_heads(net, result) if is_joined else result


def rotated(
    net: Network, data: Value, positions: Value, tables: tuple[Value, Value], is_interleaved: bool
) -> Value:
    """Turn pairs of each head's first channels, by the cosines and sines of each position.

    `data` is (batch, heads, length, head size), and `positions` is (batch or 1, length).
    """
    half, (*outer, size) = tables[0].shape[-1], data.shape
    require(2 * half <= size, f"its caches turn {2 * half} channels of a head that has {size}")
    positions = net.reshape(positions, (positions.shape[0], 1, positions.shape[1]))
    cos, sin = (net.take(table, 0, positions) for table in tables)
    step, gap = (2, 1) if is_interleaved else (1, half)
    real, imaginary = (net.narrow(data, 3, start, half, step) for start in (0, gap))
    pieces = [
        net.map(lambda x, y, c, s: x * c - y * s, real, imaginary, cos, sin),
        net.map(lambda x, y, c, s: y * c + x * s, real, imaginary, cos, sin),
    ]
    if is_interleaved:
        pairs = net.add(Concat(4), *(net.reshape(x, (*x.shape, 1)) for x in pieces))
        pieces = [net.reshape(pairs, (*outer, 2 * half))]
    if 2 * half < size:
        pieces.append(net.narrow(data, 3, 2 * half, size - 2 * half))
    return net.add(Concat(3), *pieces) if pieces[1:] else pieces[0]
