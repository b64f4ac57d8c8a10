"""A network of `networks`, as PyTorch runs it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from layoutc.ir import Call, Graph, Node, Value
from layoutc.ops import Conv, Elementwise, MatMul, Pool, Reduce, Reshape


def as_function(
    graph: Graph, device: str, is_half: bool, channels_last: bool
) -> Callable[[Any], Any]:
    """From float32 NCHW to float32, as the library is."""

    def placed(tensor: Any) -> Any:
        tensor = tensor.to(device, torch.float16 if is_half else torch.float32)
        is_image = channels_last and tensor.ndim == 4
        return tensor.contiguous(memory_format=torch.channels_last) if is_image else tensor

    values: dict[Value, Any] = {
        node.output: placed(torch.from_numpy(array))
        for node in graph.nodes
        if (array := node.output.constant) is not None
    }
    (given,), (result,) = graph.inputs.values(), graph.outputs.values()

    def run(x: Any) -> Any:
        known = values | {given: placed(x)}
        for node in (node for node in graph.nodes if node.inputs):
            known[node.output] = _apply(node, *(known[value] for value in node.inputs))
        return known[result].float()

    return run


def _apply(node: Node, x: Any, *rest: Any) -> Any:
    match node.op:
        case Conv(strides, pads):
            return functional.conv2d(x, rest[0], rest[1].reshape(-1), strides, pads[0])
        case MatMul():
            return torch.addmm(rest[1], x, rest[0])
        case Elementwise(Call("max")):
            return x.relu_()
        case Elementwise(Call("add")):
            return x.add_(*rest)
        case Pool("max", sizes, strides, _, pads):
            return functional.max_pool2d(x, sizes[2:], strides[2:], pads[2])
        case Reduce(axes, "mean"):
            return x.mean(axes, keepdim=True)
        case Reshape(shape):
            return x.reshape(shape)
    raise NotImplementedError(node)
