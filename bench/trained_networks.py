"""The networks that training is timed on, with seeded weights."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from bench.light import seeded
from bench.resnet18 import resnet18
from bench.writer import OnnxWriter


class _Classifier(OnnxWriter):
    def __init__(self) -> None:
        super().__init__()
        self._random = np.random.default_rng(0)

    def given(self, *shape: int) -> tuple[Any, Any]:
        return seeded(self._random, "weight", shape), seeded(self._random, "bias", shape[:1])

    def conv(self, x: str, shape: Sequence[int], pad: int, **attributes: Any) -> Any:
        return self.Relu(self.Conv(x, *self.given(*shape, shape[-1]), pads=[pad] * 4, **attributes))

    def pool(self, x: str, size: int) -> Any:
        return self.MaxPool(x, kernel_shape=[size] * 2, strides=[2, 2])

    def ending(self, x: str, features: int) -> onnx.ModelProto:
        x = self.Flatten(x)
        for inputs in (features, 4096):
            x = self.Dropout(self.Relu(self.Gemm(x, *self.given(4096, inputs), transB=1)))
        return self.model({"logits": self.Gemm(x, *self.given(1000, 4096), transB=1)})


def caffenet() -> onnx.ModelProto:
    net = _Classifier()
    x = net.conv(net.input("x", ["batch", 3, 227, 227]), (96, 3, 11), 0, strides=[4, 4])
    x = net.conv(net.LRN(net.pool(x, 3), size=5), (256, 48, 5), 2, group=2)
    x = net.conv(net.LRN(net.pool(x, 3), size=5), (384, 256, 3), 1)
    x = net.conv(net.conv(x, (384, 192, 3), 1, group=2), (256, 192, 3), 1, group=2)
    return net.ending(net.pool(x, 3), 256 * 6 * 6)


def vgg_a() -> onnx.ModelProto:
    net = _Classifier()
    x, inputs = net.input("x", ["batch", 3, 224, 224]), 3
    for stage in ([64], [128], [256] * 2, [512] * 2, [512] * 2):
        for width in stage:
            x, inputs = net.conv(x, (width, inputs, 3), 1), width
        x = net.pool(x, 2)
    return net.ending(x, 512 * 7 * 7)


NETWORKS: dict[str, Callable[[], onnx.ModelProto]] = {
    "CaffeNet": caffenet,
    "VGG-A": vgg_a,
    "ResNet-18": lambda: resnet18(None),
}
