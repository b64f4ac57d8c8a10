"""A network of `architectures`, in each of the ways that PyTorch can give it to cuDNN."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from bench.gpu.architectures import Layer, Network

Function = Callable[[Any], Any]  # from a float32 NCHW tensor to float32 logits, as the library is

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Variant:
    """`is_fused` has cuDNN add the bias and the residual, and apply a ReLU, within a conv."""

    channels_last: bool
    is_fused: bool = False

    def __str__(self) -> str:
        return ("NHWC" if self.channels_last else "NCHW") + " fused" * self.is_fused


def configure(precision: str) -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"


def race(network: Network, time: Callable[[Variant], float]) -> Iterator[Variant]:
    """Times both memory formats, and then the better one fused. Gives the best so far each time."""
    times: dict[Variant, float] = {}
    for variant in map(Variant, (True, False)):
        times[variant] = time(variant)
        yield (best := min(times, key=times.__getitem__))
    if any(map(_can_fuse, network.layers)):
        fused = Variant(best.channels_last, is_fused=True)
        with suppress(RuntimeError):  # cuDNN may have no fused engine for a layer
            if time(fused) < times[best]:
                yield fused


def as_function(network: Network, device: str, precision: str, variant: Variant) -> Function:
    dtype = _DTYPES.get(precision, torch.float32)

    def placed(tensor: Any) -> Any:
        is_last = variant.channels_last and tensor.ndim == 4
        order = torch.channels_last if is_last else torch.contiguous_format
        return tensor.to(device, dtype, memory_format=order)

    image, *layers = network.layers
    weights = {x: [placed(torch.from_numpy(array)) for array in x.weights] for x in layers}
    for layer in layers:
        if layer.kind == "dense":  # as `nn.Linear` keeps it
            weights[layer][0] = weights[layer][0].T.contiguous()
    last_readers = {source: layer for layer in layers for source in layer.inputs}

    def run(x: Any) -> Any:
        live = {image: placed(x)}
        for layer in layers:
            apply = _fused if variant.is_fused and _can_fuse(layer) else _unfused
            live[layer] = apply(layer, weights[layer], *(live[own] for own in layer.inputs))
            # Memory that is used again is still in L2.
            live = {own: y for own, y in live.items() if last_readers.get(own) is not layer}
        return live[network.last].float()

    return run


def replayable(function: Function, x: Any) -> tuple[Callable[[], object], Any]:
    """What puts a run on the default stream, as one CUDA graph, and the tensor that it writes."""
    for _ in range(3 if x.is_cuda else 1):  # cuDNN tries its algorithms in the first
        logits = function(x)
    if not x.is_cuda:
        return lambda: function(x), logits
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = function(x)
    return lambda: (function, x, graph.replay()), logits  # the graph does not keep its operands


def _can_fuse(layer: Layer) -> bool:
    return layer.kind == "conv" and layer.activation == "relu"


def _fused(layer: Layer, weights: list[Any], x: Any, *residual: Any) -> Any:
    filters, bias = weights
    window = [layer.stride] * 2, [layer.padding] * 2, [1, 1], layer.groups
    if residual:
        return torch.cudnn_convolution_add_relu(x, filters, residual[0], 1, bias, *window)
    return torch.cudnn_convolution_relu(x, filters, bias, *window)


def _unfused(layer: Layer, weights: list[Any], x: Any, *others: Any) -> Any:
    y = _applied(layer, weights, x, *others)
    if layer.kind in ("conv", "dense") and others:
        y = y.add_(*others)
    match layer.activation:
        case "relu":
            return y.relu_()
        case "relu6":
            return y.clamp_(0, 6)
        case "gelu":
            return functional.gelu(y)
    return y


def _applied(layer: Layer, weights: list[Any], x: Any, *others: Any) -> Any:
    match layer.kind:
        case "conv":
            return functional.conv2d(x, *weights, layer.stride, layer.padding, 1, layer.groups)
        case "dense":
            return functional.linear(x, *weights)
        case "max_pool":
            return functional.max_pool2d(x, layer.size, layer.stride, layer.padding)
        case "mean":
            return x.mean((2, 3))
        case "flatten":
            return x.flatten(1)
        case "tokens":
            first = weights[0].expand(len(x), -1, -1)
            return torch.cat([first, x.flatten(2).transpose(1, 2)], 1).add_(weights[1])
        case "layer_norm":
            return functional.layer_norm(x, [layer.channels], *weights)
        case "attention":
            heads = (part.unflatten(2, (layer.groups, -1)).transpose(1, 2) for part in (x, *others))
            return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        case "first_token":
            return x[:, 0]
    raise ValueError(layer.kind)
