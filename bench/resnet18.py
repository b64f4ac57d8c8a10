"""ResNet-18 as ONNX, from the published weights of timm/resnet18.a1_in1k (Apache-2.0)."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

from bench.light import seeded
from bench.writer import OnnxWriter

REPOSITORY = "timm/resnet18.a1_in1k"

Weights = Mapping[str, NDArray[Any]]


def trained_weights() -> Weights | None:
    """None, with a note on stderr, if they cannot be had."""
    try:
        return load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    except Exception as error:  # the hub's client raises many kinds for one cause
        print(f"Cannot download {REPOSITORY} ({type(error).__name__}).", file=sys.stderr)
        return None


def resnet18(weights: Weights | None) -> onnx.ModelProto:
    """Without `weights`, it has seeded random ones."""
    net, random = OnnxWriter(), np.random.default_rng(0)

    def parameter(name: str, role: str, *shape: int) -> NDArray[Any]:
        return weights[name] if weights else seeded(random, role, shape)

    def conv_bn(x: str, conv: str, bn: str, shape: tuple[int, int, int], stride: int) -> str:
        outputs, inputs, size = shape
        filters = parameter(f"{conv}.weight", "weight", outputs, inputs, size, size)
        x = net.Conv(x, filters, strides=[stride] * 2, pads=[size // 2] * 4)
        roles = {"weight": "scale", "bias": "bias", "running_mean": "bias", "running_var": "scale"}
        vectors = (parameter(f"{bn}.{name}", role, outputs) for name, role in roles.items())
        return str(net.BatchNormalization(x, *vectors))

    x = net.Relu(conv_bn(net.input("image", ["batch", 3, 224, 224]), "conv1", "bn1", (64, 3, 7), 2))
    x, inputs = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            stride = 1 if width == inputs else 2
            y = net.Relu(conv_bn(x, f"{block}.conv1", f"{block}.bn1", (width, inputs, 3), stride))
            y = conv_bn(y, f"{block}.conv2", f"{block}.bn2", (width, width, 3), 1)
            if stride == 2:
                x = conv_bn(
                    x, f"{block}.downsample.0", f"{block}.downsample.1", (width, inputs, 1), 2
                )
            x, inputs = net.Relu(net.Add(y, x)), width
    features = net.Flatten(net.GlobalAveragePool(x))
    dense = parameter("fc.weight", "weight", 1000, 512), parameter("fc.bias", "bias", 1000)
    return net.model({"logits": net.Gemm(features, *dense, transB=1)})
