"""An ONNX model in PyTorch's own functions, as a reference for gradients and a peer in training."""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch.nn import functional

_PLAIN: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "Elu": functional.elu,
    "Erf": torch.erf,
    "Flatten": lambda x: x.flatten(1),
    "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "LeakyRelu": functional.leaky_relu,
    "MatMul": torch.matmul,
    "Max": lambda a, b: torch.where(a > b, a, b),
    "Mul": torch.mul,
    "PRelu": lambda x, slope: functional.prelu(x, slope.flatten()),
    "ReduceL2": lambda x, axes: torch.linalg.vector_norm(x, 2, axes.tolist(), keepdim=True),
    "ReduceMax": lambda x, axes: x.amax(axes.tolist(), keepdim=True),
    "Reshape": lambda x, shape: x.reshape(shape.tolist()),
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
}


class TorchModel:
    """With `in_place`, a ReLU overwrites its input, as in torchvision."""

    def __init__(self, model: onnx.ModelProto, dtype: Any = None, in_place: bool = False) -> None:
        self._in_place, self.is_training = in_place, True
        arrays = ((x.name, onnx.numpy_helper.to_array(x)) for x in model.graph.initializer)
        self.tensors = {
            k: torch.tensor(x, dtype=dtype if x.dtype.kind == "f" else None) for k, x in arrays
        }
        self._nodes = [
            (
                x.op_type,
                [*x.input],
                x.output[0],
                {a.name: onnx.helper.get_attribute_value(a) for a in x.attribute},
            )
            for x in model.graph.node
        ]
        self._input, self._outputs = model.graph.input[0].name, [x.name for x in model.graph.output]

    def __call__(self, x: Any) -> list[Any]:
        values = {**self.tensors, self._input: x, "": None}
        last_reads = {name: at for at, node in enumerate(self._nodes) for name in node[1]}
        for at, (op, inputs, output, attributes) in enumerate(self._nodes):
            function = _PLAIN.get(op) or getattr(self, f"_{op.lower()}")
            values[output] = function(*map(values.get, inputs), **attributes)
            for name in {name for name in inputs if last_reads[name] == at}:
                del values[name]
        return [values[name] for name in self._outputs]

    def _relu(self, x: Any) -> Any:
        return functional.relu(x, self._in_place)

    def _dropout(self, x: Any) -> Any:
        return functional.dropout(x, 0.5, self.is_training)

    def _gemm(self, x: Any, weights: Any, bias: Any, **_: Any) -> Any:
        return functional.linear(x, weights, bias)

    def _conv(
        self,
        x: Any,
        *given: Any,
        pads: Any = (0,) * 4,
        strides: Any = 1,
        dilations: Any = 1,
        group: int = 1,
    ) -> Any:
        x, pads = _evenly_padded(x, pads, 0)
        return functional.conv2d(
            x, *given, stride=strides, padding=pads, dilation=dilations, groups=group
        )

    def _convtranspose(self, x: Any, *given: Any, strides: Any) -> Any:
        return functional.conv_transpose2d(x, *given, stride=strides)

    def _maxpool(self, x: Any, kernel_shape: Any, strides: Any, pads: Any = (0,) * 4) -> Any:
        is_narrow = all(2 * pad <= size for pad, size in zip(pads, kernel_shape * 2, strict=True))
        x, pads = (
            _evenly_padded(x, pads, -torch.inf) if is_narrow else (_padded(x, pads, -torch.inf), 0)
        )
        return functional.max_pool2d(x, kernel_shape, strides, pads)

    def _averagepool(self, x: Any, kernel_shape: Any, strides: Any, pads: Any) -> Any:
        total, count = (
            functional.avg_pool2d(_padded(own, pads, 0), kernel_shape, strides)
            for own in (x, torch.ones_like(x))
        )
        return total / count

    def _batchnormalization(self, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> Any:
        return functional.batch_norm(x, mean, variance, scale, bias, self.is_training)

    def _lrn(self, x: Any, size: int, alpha: float = 1e-4) -> Any:
        return functional.local_response_norm(x, size, alpha)

    def _concat(self, *parts: Any, axis: int) -> Any:
        return torch.cat(parts, axis)

    def _slice(self, x: Any, *settings: Any) -> Any:
        start, stop, axis, step = map(int, settings)
        return x.index_select(axis, torch.tensor(range(x.shape[axis])[start:stop:step]))

    def _pad(self, x: Any, pads: Any, value: Any) -> Any:
        return functional.pad(
            x, pads.reshape(2, -1).T.flip(0).flatten().tolist(), value=float(value)
        )

    def _transpose(self, x: Any, perm: Any) -> Any:
        return x.permute(perm)

    def _softmax(self, x: Any, axis: int) -> Any:
        return x.softmax(axis)

    def _resize(self, x: Any, _: None, scales: Any, mode: bytes) -> Any:
        kind = "nearest" if mode == b"nearest" else "bilinear"
        return functional.interpolate(x, scale_factor=scales[2:].tolist(), mode=kind)


def _padded(x: Any, pads: Any, value: float) -> Any:
    return functional.pad(x, (pads[1], pads[3], pads[0], pads[2]), value=value)


def _evenly_padded(x: Any, pads: Any, value: float) -> tuple[Any, Any]:
    """The data and the padding that is left to the layer, which pads both sides alike."""
    return (x, pads[:2]) if pads[:2] == pads[2:] else (_padded(x, pads, value), 0)
