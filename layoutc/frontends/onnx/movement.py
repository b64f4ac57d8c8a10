"""Converters for constants, and for ops that move elements without arithmetic."""

import math

import numpy as np

from layoutc.frontends.onnx.layer import Layer, array_of, axes_of, axis_of, converts
from layoutc.ir import DType, InvalidIR, Value, require
from layoutc.ops import Concat, Pad, Slice

_CONSTANT_ATTRIBUTES = {
    "value_float": DType.f32,
    "value_floats": DType.f32,
    "value_int": DType.i64,
    "value_ints": DType.i64,
}


@converts("Constant")
def constant(layer: Layer) -> Value:
    if (tensor := layer.attribute("value", None)) is not None:
        return layer.net.constant(array_of(tensor))
    for name, dtype in _CONSTANT_ATTRIBUTES.items():
        if (numbers := layer.attribute(name, None)) is not None:
            return layer.net.constant(numbers, dtype)
    raise InvalidIR("only dense, numeric constants are supported")


@converts("ConstantOfShape")
def constant_of_shape(layer: Layer) -> Value:
    tensor = layer.attribute("value", None)
    fill = np.float32(0) if tensor is None else array_of(tensor).reshape(())
    return layer.net.constant(np.broadcast_to(fill, layer.setting("shape", 0)))


@converts("Shape")
def shape(layer: Layer) -> Value:
    sizes = layer.input().shape[layer.attribute("start", 0) : layer.attribute("end", None)]
    return layer.net.constant(sizes, DType.i64)


@converts("Identity")
def identity(layer: Layer) -> Value:
    return layer.input()


@converts("Reshape")
def reshape(layer: Layer) -> Value:
    data = layer.input()
    asked = layer.setting("shape", 1)
    copies = not layer.attribute("allowzero", 0)
    sizes = [data.shape[axis] if size == 0 and copies else size for axis, size in enumerate(asked)]
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)):
        require(data.type.size % known == 0, f"{data.type} cannot be reshaped to {tuple(asked)}")
        sizes[sizes.index(-1)] = data.type.size // known
    return layer.net.reshape(data, sizes)


@converts("Flatten")
def flatten(layer: Layer) -> Value:
    data, axis = layer.input(), layer.attribute("axis", 1)
    require(abs(axis) <= data.type.rank, f"axis {axis} is out of range for {data.type}")
    return layer.net.reshape(data, (math.prod(data.shape[:axis]), math.prod(data.shape[axis:])))


@converts("Squeeze")
def squeeze(layer: Layer) -> Value:
    data = layer.input()
    ones = [axis for axis, size in enumerate(data.shape) if size == 1]
    axes = axes_of(layer.setting("axes", 1, ones), data.type.rank)
    return layer.net.reshape(data, [n for axis, n in enumerate(data.shape) if axis not in axes])


@converts("Unsqueeze")
def unsqueeze(layer: Layer) -> Value:
    data, axes = layer.input(), np.ravel(layer.setting("axes", 1)).tolist()
    sizes = list(data.shape)
    for axis in axes_of(axes, data.type.rank + len(axes)):
        sizes.insert(axis, 1)
    return layer.net.reshape(data, sizes)


@converts("Transpose")
def transpose(layer: Layer) -> Value:
    data = layer.input()
    return layer.net.transpose(data, layer.attribute("perm", range(data.type.rank)[::-1]))


@converts("Concat")
def concat(layer: Layer) -> Value:
    axis = axis_of(layer.attribute("axis"), layer.input().type.rank)
    return layer.net.add(Concat(axis), *layer.all_inputs())


@converts("Pad")
def pad(layer: Layer) -> Value:
    data, mode = layer.input(), layer.attribute("mode", "constant")
    require(mode == "constant", f"mode {mode!r} is not supported")
    rank = data.type.rank
    axes, amounts = layer.setting("axes", 3, range(rank)), layer.setting("pads", 1)
    require(len(amounts) == 2 * len(axes), f"{len(amounts)} pads do not fit {len(axes)} axes")
    pads = [(0, 0)] * rank
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        pads[axis_of(axis, rank)] = (before, after)
    value = np.asarray(layer.setting("value", 2, 0), data.type.dtype.numpy).item()
    return layer.net.add(Pad(tuple(pads), value), data)


@converts("Slice")
def slice_(layer: Layer) -> Value:
    data, starts, ends = layer.input(), layer.setting("starts", 1), layer.setting("ends", 2)
    axes = layer.setting("axes", 3, range(len(starts)))
    steps = layer.setting("steps", 4, [1] * len(starts))
    taken = [range(size) for size in data.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = data.shape[axis_of(axis, data.type.rank)]
        # Unlike Python, ONNX starts at the first element when `start` lies before it.
        taken[axis] = range(size)[max(start, -size) : end : step]
    op = Slice(
        starts=tuple(indices.start for indices in taken),
        steps=tuple(indices.step if len(indices) > 1 else 1 for indices in taken),
        shape=tuple(map(len, taken)),
    )
    return layer.net.add(op, data)
