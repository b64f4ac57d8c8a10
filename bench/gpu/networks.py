"""Classic networks with seeded weights, made with NumPy alone. Batchnorm is already folded."""

import math
from collections.abc import Callable

import numpy as np

from layoutc.ir import Arg, Builder, Graph, Value, call
from layoutc.ops import Conv, Elementwise, MatMul, Pool, Reduce, Reshape, Window


class _Network(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._random = np.random.default_rng(0)

    def _seeded(self, shape: tuple[int, ...], deviation: float) -> Value:
        values = self._random.random(shape, np.float32) - np.float32(0.5)
        return self.constant(values * np.float32(deviation * math.sqrt(12)))

    def conv(self, x: Value, filters: int, size: int, stride: int = 1, gain: float = 2) -> Value:
        shape = filters, x.shape[1], size, size
        weights = self._seeded(shape, math.sqrt(gain / math.prod(shape[1:])))
        op = Conv((stride,) * 2, ((size // 2,) * 2,) * 2, (1, 1), epilogue=Arg(0) + Arg(1))
        return self.add(op, x, weights, self._seeded((1, filters, 1, 1), 0.03))

    def dense(self, x: Value, outputs: int) -> Value:
        inputs = math.prod(x.shape[1:])
        weights = self._seeded((inputs, outputs), math.sqrt(2 / inputs))
        flat, bias = self.add(Reshape((x.shape[0], inputs)), x), self._seeded((1, outputs), 0.03)
        return self.add(MatMul(epilogue=Arg(0) + Arg(1)), flat, weights, bias)

    def relu(self, x: Value) -> Value:
        return self.add(Elementwise(call("max", Arg(0), 0)), x)

    def pool(self, x: Value, size: int) -> Value:
        return self.add(Pool.spatial("max", [Window(size, 2, pads=(size % 2,) * 2)] * 2), x)


def _resnet(batch: int, depths: tuple[int, ...], expansion: int) -> Graph:
    net = _Network()
    x = net.pool(net.relu(net.conv(net.input("x", (batch, 3, 224, 224)), 64, 7, 2)), 3)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            width, stride = 64 << stage, 2 if stage and not block else 1
            y = net.relu(net.conv(x, width, 1)) if expansion > 1 else x
            y = net.relu(net.conv(y, width, 3, stride))
            y = net.conv(y, width * expansion, 1 if expansion > 1 else 3, gain=0.25)
            x = x if x.shape == y.shape else net.conv(x, y.shape[1], 1, stride)
            x = net.relu(net.add(Elementwise(Arg(0) + Arg(1)), y, x))
    return net.finish({"logits": net.dense(net.add(Reduce((2, 3), "mean"), x), 1000)})


def _vgg19(batch: int) -> Graph:
    net = _Network()
    x = net.input("x", (batch, 3, 224, 224))
    for width, depth in ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4)):
        for _ in range(depth):
            x = net.relu(net.conv(x, width, 3))
        x = net.pool(x, 2)
    x = net.relu(net.dense(net.relu(net.dense(x, 4096)), 4096))
    return net.finish({"logits": net.dense(x, 1000)})


NETWORKS: dict[str, Callable[[int], Graph]] = {
    "resnet18": lambda batch: _resnet(batch, (2, 2, 2, 2), expansion=1),
    "resnet50": lambda batch: _resnet(batch, (3, 4, 6, 3), expansion=4),
    "vgg19": _vgg19,
}
