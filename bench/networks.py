"""The networks that engines are compared on: ten classic ones, and four recent exports."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench.exports import MINILM, exported_classifier, minilm
from bench.light import light_network, seeded
from bench.resnet18 import resnet18, trained_weights
from bench.writer import OnnxWriter

_LIGHT = {
    "AlexNet": "bvlc_alexnet",
    "VGG-19": "vgg19",
    "GoogLeNet": "inception_v1",
    "ResNet-50": "resnet50",
    "SqueezeNet": "squeezenet",
    "DenseNet-121": "densenet121",
}
NAMES = (
    "AlexNet", "VGG-19", "GoogLeNet", "ResNet-18", "ResNet-50", "SqueezeNet", "DenseNet-121",
    "MobileNetV2", "U-Net", "YOLOX-nano",
)  # fmt: skip
_CLASSIFIERS = "EfficientNet-B0", "ConvNeXt-T", "ViT-B/16"
RECENT = *_CLASSIFIERS, *(f"{MINILM}, {tokens}" for tokens in (16, 128, 512))


class _Seeded(OnnxWriter):
    def __init__(self) -> None:
        super().__init__(opset=13)
        self._random = np.random.default_rng(0)

    def weights(self, role: str, *shape: int) -> Any:
        return seeded(self._random, role, shape)

    def conv(
        self, x: str, inputs: int, filters: int, size: int, stride: int = 1, group: int = 1
    ) -> Any:
        given = (
            self.weights("weight", filters, inputs // group, size, size),
            self.weights("bias", filters),
        )
        attributes = {"strides": [stride] * 2, "pads": [size // 2] * 4, "kernel_shape": [size] * 2}
        return self.Conv(x, *given, group=group, **attributes)


def mobilenet_v2() -> onnx.ModelProto:
    """As PyTorch exports it, with batchnorm folded."""
    net = _Seeded()

    def relu6(x: str) -> Any:
        return net.Clip(x, np.float32(0), np.float32(6))

    x, inputs = relu6(net.conv(net.input("x", [1, 3, 224, 224]), 3, 32, 3, 2)), 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, blocks, stride in stages:
        for block in range(blocks):
            wide = inputs if outputs == 16 else 6 * inputs
            y = x if wide == inputs else relu6(net.conv(x, inputs, wide, 1))
            y = relu6(net.conv(y, wide, wide, 3, 1 if block else stride, group=wide))
            y = net.conv(y, wide, outputs, 1)
            x, inputs = net.Add(x, y) if block else y, outputs
    x = net.Flatten(net.GlobalAveragePool(relu6(net.conv(x, 320, 1280, 1))))
    dense = net.weights("weight", 1000, 1280), net.weights("bias", 1000)
    return net.model({"logits": net.Gemm(x, *dense, transB=1)})


def unet() -> onnx.ModelProto:
    """From 32 to 512 channels, on 256×256."""
    net = _Seeded()

    def block(x: str, inputs: int, width: int) -> Any:
        return net.Relu(net.conv(net.Relu(net.conv(x, inputs, width, 3)), width, width, 3))

    skips = [block(net.input("x", [1, 3, 256, 256]), 3, 32)]
    for width in (64, 128, 256, 512):
        pooled = net.MaxPool(skips[-1], kernel_shape=[2, 2], strides=[2, 2])
        skips.append(block(pooled, width // 2, width))
    x = skips.pop()
    for width in (256, 128, 64, 32):
        given = net.weights("weight", 2 * width, width, 2, 2), net.weights("bias", width)
        x = net.ConvTranspose(x, *given, kernel_shape=[2, 2], strides=[2, 2])
        x = block(net.Concat(x, skips.pop(), axis=1), 2 * width, width)
    return net.model({"logits": net.conv(x, 32, 1, 1)})


def _yolox_nano() -> onnx.ModelProto:
    if not (corpus := os.environ.get("LAYOUTC_CORPUS")):
        raise SystemExit("YOLOX-nano is in the corpus: name its folder in LAYOUTC_CORPUS")
    return onnx.load(Path(corpus, "onnx", "yolox_nano.onnx"))


def network(name: str, batch: int = 1) -> onnx.ModelProto:
    others: dict[str, Callable[[], onnx.ModelProto]] = {
        "ResNet-18": lambda: resnet18(trained_weights()),
        "MobileNetV2": mobilenet_v2,
        "U-Net": unet,
        "YOLOX-nano": _yolox_nano,
    }
    model = light_network(_LIGHT[name]) if name in _LIGHT else others[name]()
    graph = model.graph
    for tensor in (graph.input[0], *graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_value = batch
    if batch > 1:
        del graph.value_info[:]
        weights = {tensor.name for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Reshape" and node.input[0] not in weights:
                node.op_type = "Flatten"  # its shape has the batch written into it
                del node.input[1:]
    return model


def case(label: str) -> onnx.ModelProto:
    """One of `NAMES` or `RECENT`, or the former with a batch, as in ResNet-50×16."""
    if label in _CLASSIFIERS:
        return exported_classifier(label)
    if label in RECENT:
        return minilm(int(label.removeprefix(f"{MINILM}, ")))
    name, _, batch = label.partition("×")
    return network(name, int(batch or 1))
