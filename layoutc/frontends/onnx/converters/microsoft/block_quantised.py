"""Converters for weights that are quantised by blocks, and packed several to a byte."""

from functools import partial
from operator import add

import numpy as np

from layoutc.building.network import Network
from layoutc.building.quantising import dequantize
from layoutc.frontends.onnx.converters.microsoft.declaring import declares, restated
from layoutc.frontends.onnx.converters.products import matmul
from layoutc.frontends.onnx.converters.quantised import by_blocks
from layoutc.frontends.onnx.layer import OnnxLayer, axis_of
from layoutc.ir import DType, Value, call, require
from layoutc.ops.quantisation import DEQUANTIZE


@declares(
    "MatMulNBits",
    "A B scales zero_points g_idx bias",
    only={"g_idx": None, "weight_prepacked": 0},
    K=int,
    N=int,
    accuracy_level=int,  # the least that the data must keep. It keeps float32
    bits=int,
    block_size=int,
)
def matmul_n_bits(layer: OnnxLayer) -> Value:
    net, data, bits = layer.net, layer.input(0), _bits(layer)
    k, n, size = (layer.attribute(name) for name in ("K", "N", "block_size"))
    blocks = -(-k // size)
    levels = net.reshape(_unpacked(net, layer.input(1), bits), (n, blocks, size))
    scales = net.cast(net.reshape(layer.input(2), (n, blocks, 1)), DType.f32)
    zero = layer.optional(3) or net.constant(1 << bits - 1, DType.u8)
    if layer.optional(3):
        zero = zero if zero.type.dtype.is_float else _unpacked(net, zero, bits)
        zero = net.narrow(net.reshape(zero, (n, zero.type.size // n, 1)), 1, 0, blocks)
    if zero.type.dtype.is_float:
        real = net.node(DEQUANTIZE, [levels, scales, net.cast(zero, DType.f32)]).output
    else:
        real = dequantize(net, levels, scales, zero)
    weights = net.transpose(net.narrow(net.reshape(real, (n, blocks * size)), 1, 0, k), (1, 0))
    result = matmul(restated(layer, net.cast(data, DType.f32), weights))
    if bias := layer.optional(5):
        result = net.map(add, result, net.cast(bias, DType.f32))
    return net.cast(result, data.type.dtype)


@declares(
    "GatherBlockQuantized",
    "data indices scales zero_points",
    only={"gather_axis": 0},
    bits=int,
    block_size=int,
    quantize_axis=int,
)
def gather_block_quantized(layer: OnnxLayer) -> Value:
    """The table stays packed, and only the rows that are taken are widened."""
    net, table, indices, bits = layer.net, layer.input(0), layer.input(1), _bits(layer)
    axis = axis_of(layer.attribute("quantize_axis", 1), table.type.rank)
    require(axis != 0, "blocks along the axis that it gathers from are not supported")
    is_packed = table not in layer.small_types

    def rows(tensor: Value) -> Value:
        taken = net.take(tensor, 0, net.reshape(indices, (indices.type.size,)))
        return _unpacked(net, taken, bits) if is_packed and tensor is not layer.input(2) else taken

    levels, scales = rows(table), rows(layer.input(2))
    zero = net.constant(1 << bits - 1 if is_packed else 0, levels.type.dtype)
    if given := layer.optional(3):
        zero = net.narrow(rows(given), table.type.rank - 1, 0, scales.shape[-1])
    size = layer.attribute("block_size", 128)
    real = by_blocks(net, partial(dequantize, net), levels, [scales, zero], axis, size)
    return net.cast(net.reshape(real, (*indices.shape, *real.shape[1:])), scales.type.dtype)


def _bits(layer: OnnxLayer) -> int:
    bits: int = layer.attribute("bits", 4)
    require(bits in (2, 4, 8), f"weights of {bits} bits are not supported, only of 2, 4 and 8")
    return bits


def _unpacked(net: Network, packed: Value, bits: int) -> Value:
    """The last axis grows, with each byte's lowest bits first."""
    require(packed.type.dtype is DType.u8, f"{packed.type} does not hold packed bytes")
    *outer, last = packed.shape
    shifts, mask = np.arange(0, 8, bits, dtype=np.uint8), (1 << bits) - 1
    if packed.constant is not None:  # which may be larger than a constant that is computed may be
        return net.constant((packed.constant[..., None] >> shifts & mask).reshape(*outer, -1))
    fields = net.map(
        lambda x, shift: call("bit_and", call("shift_right", x, shift), mask),
        net.reshape(packed, (*packed.shape, 1)),
        net.constant(shifts),
    )
    return net.reshape(fields, (*outer, last * len(shifts)))
