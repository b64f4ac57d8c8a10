"""Seeded random ONNX models, with sizes that divide nothing."""

import math
import random
from typing import ClassVar

import numpy as np

from bench.writer import OnnxWriter
from tests.networks.small import batchnorm_vectors, filters
from tests.support import normal

CHANNELS = 1, 2, 3, 5, 8, 13, 16, 17, 24, 32, 35, 48
MAX_ELEMENTS = 40_000


class RandomGraph:
    """Each `add_` method gives a new tensor made from an image, whose shape is then checked."""

    channels = CHANNELS

    def __init__(self, seed):
        self.rng, self.net, self.weights = random.Random(seed), OnnxWriter(opset=18), {}
        shape = [
            self.rng.choice((1, 1, 2, 3)),
            self.rng.choice(self.channels),
            *self.draws(2, 1, 15),
        ]
        self.shapes = {self.net.input("x", shape): shape}

    def model(self):
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        kinds += [self.add_conv] * 4 + [self.add_binary, self.add_activation]
        wanted = self.rng.randint(3, 7)
        while len(self.shapes) < wanted:
            x = self.rng.choice([*self.shapes, *list(self.shapes)[-1:] * 6])
            if y := self.rng.choice(kinds)(x, *self.shapes[x]):
                (output,) = self.net.model({"y": y}).graph.output
                shape = [size.dim_value for size in output.type.tensor_type.shape.dim]
                if len(shape) == 4 and 0 < math.prod(shape) <= MAX_ELEMENTS:
                    self.shapes[y] = shape
        *inner, last = list(self.shapes)[1:]
        returned = [*(x for x in inner if self.rng.random() < 0.3), last]
        return self.net.model({f"y{at}": x for at, x in enumerate(returned)})

    def draws(self, count, low, high):
        return [self.rng.randint(low, high) for _ in range(count)]

    def shared(self, *shape):
        """Layers of one shape have the same weights."""
        if shape not in self.weights:
            self.weights[shape] = self.net.constant(filters(*shape))
        return self.weights[shape]

    def window(self, image):
        """Sizes, and pads that are smaller and let a window fit."""
        sizes = self.rng.choice([[1, 1], [3, 3], [3, 3], [5, 5], self.draws(2, 1, 4)])
        pads = [self.rng.randrange(size) for size in sizes * 2]
        fits = all(n + a + b >= k for n, a, b, k in zip(image, pads, pads[2:], sizes, strict=False))
        return sizes, pads if fits else [size - 1 for size in sizes * 2]

    def add_conv(self, x, batch, channels, *image):
        divisors = [n for n in range(1, channels + 1) if channels % n == 0]
        groups = self.rng.choice([1, 1, 1, channels, self.rng.choice(divisors)])
        outputs = (
            self.rng.choice((channels, *self.channels))
            if groups == 1
            else groups * self.rng.choice((1, 1, 2, 16))
        )
        (sizes, pads), dilation = self.window(image), self.rng.choice((1, 1, 1, 2))
        pads = pads if dilation == 1 else [size - 1 for size in sizes * 2]
        given = [self.shared(outputs, channels // groups, *sizes), normal(outputs)][
            : self.rng.randint(1, 2)
        ]
        strides = self.rng.choice([[1, 1], [1, 1], self.draws(2, 1, 3)])
        return self.net.Conv(
            x, *given, group=groups, pads=pads, strides=strides, dilations=[dilation] * 2
        )

    def add_conv_transpose(self, x, batch, channels, *image):
        outputs = self.rng.choice(CHANNELS[:7])
        weights = self.shared(channels, outputs, *self.draws(2, 1, 4))
        return self.net.ConvTranspose(x, weights, normal(outputs), strides=self.draws(2, 1, 2))

    def add_pool(self, x, batch, channels, *image):
        sizes, pads = self.window(image)
        pool = getattr(self.net, self.rng.choice(["MaxPool", "AveragePool"]))
        return pool(x, kernel_shape=sizes, pads=pads, strides=self.draws(2, 1, 2))

    def add_batchnorm(self, x, batch, channels, *image):
        return self.net.BatchNormalization(x, *batchnorm_vectors(channels))

    def add_lrn(self, x, *shape):
        return self.net.LRN(x, size=self.rng.choice((3, 5)), alpha=0.1)

    def add_activation(self, x, *shape):
        names = "Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "Elu", "Erf", "Abs"
        return getattr(self.net, self.rng.choice(names))(x)

    def add_binary(self, x, *shape):
        fitting = [
            y
            for y, own in self.shapes.items()
            if all(a in (1, b) for a, b in zip(own, shape, strict=True))
        ]
        constant = normal(*(self.rng.choice((1, size)) for size in shape))
        operands = self.rng.sample([x, self.rng.choice([*fitting, constant])], 2)
        return getattr(self.net, self.rng.choice(["Add", "Add", "Mul", "Max"]))(*operands)

    def add_concat(self, x, *shape):
        axis = self.rng.choice((0, 1, 1, 1, 2, 3))
        fitting = [
            y
            for y, own in self.shapes.items()
            if all(own[a] == shape[a] for a in range(4) if a != axis)
        ]
        return self.net.Concat(x, *self.rng.choices(fitting, k=self.rng.randint(1, 2)), axis=axis)

    def add_slice(self, x, *shape):
        axis, step = self.rng.randrange(4), self.rng.choice((1, 1, 2, -1))
        ends = [self.rng.randrange(shape[axis]), 999 * step, axis, step]
        return self.net.Slice(x, *np.int64(ends)[:, None])

    def add_pad(self, x, *shape):
        pads = np.int64([self.rng.choice((0, 0, 1, 3)) * bool(axis % 4) for axis in range(8)])
        return self.net.Pad(x, pads, np.float32(self.rng.choice((0, 0.5))))

    def add_transpose(self, x, *shape):
        return self.net.Transpose(x, perm=self.rng.sample(range(4), 4))

    def add_reshape(self, x, batch, channels, height, width):
        shapes = [batch, channels * height, 1, width], [batch * channels, 1, width, height]
        return self.net.Reshape(x, np.int64(self.rng.choice(shapes)))

    def add_reduction(self, x, *shape):
        axes = np.int64(self.rng.sample(range(4), self.rng.randint(1, 2)))
        return getattr(self.net, self.rng.choice(["ReduceMax", "ReduceL2"]))(x, axes)

    def add_softmax(self, x, *shape):
        return self.net.Softmax(x, axis=self.rng.randrange(4))

    def add_matmul(self, x, *shape):
        if self.rng.random() < 0.3:
            scaled = self.net.Mul(x, np.float32(1 / shape[-1]))
            return self.net.MatMul(scaled, self.net.Transpose(x, perm=[0, 1, 3, 2]))
        return self.net.MatMul(x, self.shared(shape[-1], self.rng.choice(self.channels)))

    def add_resize(self, x, *shape):
        scales = np.float32([1, 1, *self.draws(2, 1, 2)])
        return self.net.Resize(x, "", scales, mode=self.rng.choice(["nearest", "linear"]))


class TensorCoreGraph(RandomGraph):
    """With channels that fill vectors, as tensor maps need, and with more of the large products."""

    channels = 3, 8, 16, 24, 32, 40, 64, 72, 96, 136

    def add_same_conv(self, x, batch, channels, *image):
        """What Winograd takes, with a residual if it fits."""
        outputs = self.rng.choice((channels, *self.channels))
        y = self.net.Conv(x, self.shared(outputs, channels, 3, 3), normal(outputs), pads=[1] * 4)
        return self.net.Relu(self.net.Add(y, x) if outputs == channels else y)

    def add_dense(self, x, batch, channels, *image):
        rows, outputs = self.net.Transpose(x, perm=[0, 2, 3, 1]), self.rng.choice(self.channels)
        weights = filters(outputs, channels).T
        y = self.net.Add(self.net.MatMul(rows, weights), normal(outputs))
        return self.net.Transpose(y, perm=[0, 3, 1, 2])

    def add_attention(self, x, batch, channels, height, width):
        """The pixels attend to each other."""
        net, tokens = self.net, height * width
        if tokens > 300:
            return None
        heads = self.rng.choice([n for n in (1, 2, 3) if channels % n == 0])
        keys = net.Reshape(x, np.int64([batch, heads, channels // heads, tokens]))
        queries = net.Transpose(keys, perm=[0, 1, 3, 2])
        scores = net.Mul(net.MatMul(net.Tanh(queries), keys), np.float32(heads / channels))
        if self.rng.random() < 0.4:
            scores = net.Add(scores, np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1))
        mixed = net.Transpose(net.MatMul(net.Softmax(scores, axis=-1), queries), perm=[0, 1, 3, 2])
        return net.Reshape(mixed, np.int64([batch, channels, height, width]))


class BlockGraph(TensorCoreGraph):
    """A block that one of the CPU's algorithms takes, and then random layers."""

    BLOCKS: ClassVar = {
        "depthwise_strips": ("conv", "depthwise"),
        "pool_strips": ("conv", "max_pool"),
        "strassen": ("conv",),
        "fip": ("conv",),
        "fip_fused_winograd": ("conv",),
        "fip_staged_winograd": ("conv",),
        "flash_attention": ("attention",),
    }

    WIDTHS: ClassVar = {
        "strassen": (64, 96),
        "fip_fused_winograd": (32, 48),
        "fip_staged_winograd": (32, 48),
    }

    def __init__(self, seed, algorithm):
        self.rng, self.net, self.weights = random.Random(seed), OnnxWriter(opset=18), {}
        self.widths = self.WIDTHS.get(algorithm, (16, 24, 32, 35, 48))
        shape = [self.rng.randint(1, 2), self.rng.choice(self.widths), *self.draws(2, 9, 19)]
        x = self.net.input("x", shape)
        for layer in self.BLOCKS[algorithm]:
            x = getattr(self, layer)(x, *shape) or self.net.Relu(x)
            (output,) = self.net.model({"y": x}).graph.output
            shape = [size.dim_value for size in output.type.tensor_type.shape.dim]
        self.shapes = {x: shape}

    def activated(self, x, channels, outputs, sizes, **attributes):
        weights = self.shared(outputs, channels // attributes.get("group", 1), *sizes)
        y = self.net.Conv(x, weights, normal(outputs), **attributes)
        return self.add_activation(y) if self.rng.random() < 0.7 else y

    def sliding(self, image):
        sizes, pads = self.window(image)
        return sizes, {"pads": pads, "strides": self.rng.choice([[1, 1], self.draws(2, 1, 2)])}

    def conv(self, x, batch, channels, *image):
        sizes, attributes = self.sliding(image)
        outputs = self.rng.choice(self.widths) + self.rng.choice((0, 0, 0, 3))
        return self.activated(x, channels, outputs, sizes, **attributes)

    def depthwise(self, x, batch, channels, *image):
        sizes, attributes = self.sliding(image)
        return self.activated(x, channels, channels, sizes, group=channels, **attributes)

    def max_pool(self, x, batch, channels, *image):
        sizes, attributes = self.sliding(image)
        return self.net.MaxPool(x, kernel_shape=sizes, **attributes)

    def attention(self, x, *shape):
        return self.add_attention(x, *shape)


class NonFiniteGraph(RandomGraph):
    """With the idioms that mean something only on NaN, infinities and signed zeros."""

    def add_batch_statistics(self, x, batch, channels, *image):
        """A conv and the moments of its result are a group for selection."""
        if batch * math.prod(image) < 8:
            return None
        y = self.net.Conv(x, self.shared(channels, channels, 3, 3), pads=[1] * 4)
        vectors = batchnorm_vectors(channels)
        return self.net.node("BatchNormalization", y, *vectors, results=3, training_mode=1)[0]

    def add_scrub(self, x, *shape):
        net, zero = self.net, np.float32(0)
        conditions = [
            lambda: net.Equal(x, x),
            lambda: net.Equal(net.Sub(x, x), zero),
            lambda: net.Not(net.Less(net.Abs(x), np.float32(np.inf))),
            lambda: net.Not(net.Cast(net.Mul(x, zero), to=9)),
        ]
        return net.Where(self.rng.choice(conditions)(), x, zero)

    add_scrub_again = add_scrub

    def add_sign_of_zero(self, x, *shape):
        """Only of the input: a sum or a maximum may give either zero."""
        net, zero = self.net, np.float32(self.rng.choice((0.0, -0.0)))
        changed = getattr(net, self.rng.choice(["Add", "Sub", "Mul"]))(
            next(iter(self.shapes)), zero
        )
        return net.Tanh(net.Div(np.float32(1), changed))

    def input(self):
        """Ordinary numbers, and a few of the others."""
        data = normal(*next(iter(self.shapes.values())))
        for value in (np.nan, np.inf, -np.inf, 0.0, -0.0):
            if self.rng.random() < 0.7:
                data.flat[self.rng.randrange(data.size)] = value
        return data
