"""Classic networks as lists of layers, with weights that NumPy alone makes from a seed.

Batchnorm is already folded. Each has a small form, with the same kinds of layer, for the stand-in.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal[
    "image",
    "conv",
    "dense",
    "max_pool",
    "mean",  # over the pixels
    "flatten",
    "tokens",  # a class token and then the pixels, plus their positions
    "layer_norm",
    "attention",  # of queries, keys and values
    "first_token",
]
Activation = Literal["relu", "relu6", "gelu"] | None


@dataclass(frozen=True, eq=False)
class Layer:
    """A conv or dense layer adds its second input, if it has one, before its activation."""

    kind: Kind
    inputs: tuple["Layer", ...]
    channels: int
    weights: tuple[NDArray[Any], ...] = ()
    activation: Activation = None
    size: int = 1  # of a window
    stride: int = 1
    groups: int = 1  # or heads

    @property
    def padding(self) -> int:
        """Even windows tile their image."""
        return self.size // 2 if self.size % 2 else 0


@dataclass
class Network:
    """Its layers are in order, from the image to the logits."""

    side: int  # of an image
    layers: list[Layer] = field(default_factory=lambda: [Layer("image", (), 3)])
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @property
    def last(self) -> Layer:
        return self.layers[-1]

    @property
    def weights(self) -> list[NDArray[Any]]:
        return [array for layer in self.layers for array in layer.weights]

    def seeded(self, *shape: int, deviation: float = 0.03) -> NDArray[Any]:
        values = self._random.random(shape, np.float32) - np.float32(0.5)
        return values * np.float32(deviation * math.sqrt(12))

    def add(self, kind: Kind, *inputs: Layer, channels: int = 0, **options: Any) -> Layer:
        self.layers.append(Layer(kind, inputs, channels or inputs[0].channels, **options))
        return self.last

    def conv(
        self, *inputs: Layer, channels: int, size: int, gain: float = 2, **options: Any
    ) -> Layer:
        each = inputs[0].channels // options.get("groups", 1)
        filters = self.seeded(channels, each, size, size, deviation=math.sqrt(gain / each) / size)
        weights = filters, self.seeded(channels)
        return self.add("conv", *inputs, channels=channels, weights=weights, size=size, **options)

    def dense(self, *inputs: Layer, channels: int, gain: float = 2, **options: Any) -> Layer:
        rows = inputs[0].channels
        matrix = self.seeded(rows, channels, deviation=math.sqrt(gain / rows))
        weights = matrix, self.seeded(channels)
        return self.add("dense", *inputs, channels=channels, weights=weights, **options)

    def layer_norm(self, x: Layer) -> Layer:
        weights = 1 + self.seeded(x.channels), self.seeded(x.channels)
        return self.add("layer_norm", x, weights=weights)


def _resnet(depths: tuple[int, ...], expansion: int, side: int = 224, first: int = 64) -> Network:
    net = Network(side)
    x = net.conv(net.last, channels=first, size=7, stride=2, activation="relu")
    x = net.add("max_pool", x, size=3, stride=2)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            width, stride = first << stage, 2 if stage and not block else 1
            y = net.conv(x, channels=width, size=1, activation="relu") if expansion > 1 else x
            y = net.conv(y, channels=width, size=3, stride=stride, activation="relu")
            wide, size = width * expansion, 1 if expansion > 1 else 3
            if x.channels != wide:
                x = net.conv(x, channels=wide, size=1, stride=stride)
            x = net.conv(y, x, channels=wide, size=size, gain=0.25, activation="relu")
    net.dense(net.add("mean", x), channels=1000)
    return net


def _vgg(stages: tuple[tuple[int, int], ...], side: int, hidden: int) -> Network:
    net = Network(side)
    for width, depth in stages:
        for _ in range(depth):
            net.conv(net.last, channels=width, size=3, activation="relu")
        net.add("max_pool", net.last, size=2, stride=2)
    net.add("flatten", net.last, channels=net.last.channels * (side >> len(stages)) ** 2)
    for _ in range(2):
        net.dense(net.last, channels=hidden, activation="relu")
    net.dense(net.last, channels=1000)
    return net


def _mobilenet_v2(stages: tuple[tuple[int, int, int, int], ...], side: int, last: int) -> Network:
    net = Network(side)
    x = net.conv(net.last, channels=32, size=3, stride=2, activation="relu6")
    for expansion, width, depth, first_stride in stages:
        for stride in [first_stride] + [1] * (depth - 1):
            wide = x.channels * expansion
            y = net.conv(x, channels=wide, size=1, activation="relu6") if expansion > 1 else x
            y = net.conv(y, channels=wide, size=3, stride=stride, groups=wide, activation="relu6")
            if stride == 1 and x.channels == width:
                x = net.conv(y, x, channels=width, size=1, gain=0.25)
            else:
                x = net.conv(y, channels=width, size=1, gain=1)
    x = net.conv(x, channels=last, size=1, activation="relu6")
    net.dense(net.add("mean", x), channels=1000)
    return net


def _vit(depth: int, heads: int, side: int) -> Network:
    net, width, patch = Network(side), 64 * heads, 16
    x = net.conv(net.last, channels=width, size=patch, stride=patch, gain=1)
    weights = net.seeded(1, 1, width), net.seeded(1, 1 + (side // patch) ** 2, width)
    x = net.add("tokens", x, weights=weights)
    for _ in range(depth):
        y = net.layer_norm(x)
        parts = [net.dense(y, channels=width, gain=1) for _ in "qkv"]
        x = net.dense(net.add("attention", *parts, groups=heads), x, channels=width, gain=1)
        y = net.dense(net.layer_norm(x), channels=4 * width, activation="gelu")
        x = net.dense(y, x, channels=width, gain=0.25)
    net.dense(net.add("first_token", net.layer_norm(x)), channels=1000)
    return net


_VGG19 = (64, 2), (128, 2), (256, 4), (512, 4), (512, 4)
_MOBILENET_V2 = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)

ARCHITECTURES: dict[str, Callable[[], Network]] = {
    "resnet50": lambda: _resnet((3, 4, 6, 3), expansion=4),
    "resnet18": lambda: _resnet((2, 2, 2, 2), expansion=1),
    "mobilenet_v2": lambda: _mobilenet_v2(_MOBILENET_V2, side=224, last=1280),
    "vit_b16": lambda: _vit(depth=12, heads=12, side=224),
    "vgg19": lambda: _vgg(_VGG19, side=224, hidden=4096),
}

SMALL_ARCHITECTURES: dict[str, Callable[[], Network]] = {
    "resnet50": lambda: _resnet((1,), expansion=4, side=24, first=16),
    "resnet18": lambda: _resnet((1,), expansion=1, side=24, first=16),
    "mobilenet_v2": lambda: _mobilenet_v2(((2, 32, 1, 1),), side=16, last=32),
    "vit_b16": lambda: _vit(depth=1, heads=2, side=32),
    "vgg19": lambda: _vgg(((16, 2),), side=8, hidden=32),
}
