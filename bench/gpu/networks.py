"""The networks of `architectures` as ONNX models, in the ops that PyTorch exports them in."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx

import layoutc
from bench.gpu.architectures import ARCHITECTURES, Layer, Network
from bench.writer import OnnxWriter
from layoutc.ir import Graph


def as_onnx(network: Network, batch: int, dtype: Any = np.float32) -> onnx.ModelProto:
    """From float32 "x" to float32 "logits", whatever the `dtype` of all between."""
    net, (image, *layers) = OnnxWriter(), network.layers

    def cast(x: str, to: Any) -> str:
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(to))
        return x if np.dtype(dtype) == np.float32 else net.Cast(x, to=element)

    names = {image: cast(net.input("x", [batch, 3, network.side, network.side]), dtype)}
    for layer in layers:
        result = _written(net, layer, [names[x] for x in layer.inputs], batch, dtype)
        if layer.kind in ("conv", "dense") and len(layer.inputs) > 1:
            result = net.Add(result, names[layer.inputs[1]])
        names[layer] = _activated(net, layer, result, dtype)
    return net.model({"logits": cast(names[network.last], np.float32)})


def _written(net: OnnxWriter, layer: Layer, inputs: list[str], batch: int, dtype: Any) -> Any:
    x, weights = inputs[0], [array.astype(dtype, copy=False) for array in layer.weights]
    window = {"kernel_shape": [layer.size] * 2, "strides": [layer.stride] * 2}
    window["pads"] = [layer.padding] * 4
    match layer.kind:
        case "conv":
            return net.Conv(x, *weights, group=layer.groups, **window)
        case "dense":
            return net.Add(net.MatMul(x, weights[0]), weights[1])
        case "max_pool":
            return net.MaxPool(x, **window)
        case "mean":
            return net.Flatten(net.GlobalAveragePool(x))
        case "flatten":
            return net.Flatten(x)
        case "tokens":
            pixels = net.Transpose(net.Reshape(x, np.array([0, 0, -1])), perm=[0, 2, 1])
            return net.Add(net.Concat(weights[0].repeat(batch, 0), pixels, axis=1), weights[1])
        case "layer_norm":
            return net.LayerNormalization(x, *weights)
        case "attention":
            heads = (net.Reshape(part, np.array([0, 0, layer.groups, -1])) for part in inputs)
            orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
            q, k, v = (net.Transpose(x, perm=order) for x, order in zip(heads, orders, strict=True))
            scale = np.array(math.sqrt(layer.groups / layer.channels), dtype)
            mixed = net.MatMul(net.Softmax(net.Mul(net.MatMul(q, k), scale)), v)
            return net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), np.array([0, 0, -1]))
        case "first_token":
            return net.Gather(x, np.array(0), axis=1)
    raise ValueError(layer.kind)


def _activated(net: OnnxWriter, layer: Layer, x: str, dtype: Any) -> Any:
    number = partial(np.array, dtype=dtype)
    match layer.activation:
        case "relu":
            return net.Relu(x)
        case "relu6":
            return net.Clip(x, number(0), number(6))
        case "gelu":
            gate = net.Add(net.Erf(net.Div(x, number(math.sqrt(2)))), number(1))
            return net.Mul(net.Mul(x, gate), number(0.5))
    return x


def _graph(name: str, batch: int) -> Graph:
    return layoutc.read(as_onnx(ARCHITECTURES[name](), batch))


NETWORKS: dict[str, Callable[[int], Graph]] = {x: partial(_graph, x) for x in ARCHITECTURES}
