"""Small networks whose sizes divide nothing."""

import math

import numpy as np

from bench.writer import OnnxWriter
from tests.support import normal


def filters(*shape, seed=0):
    return normal(*shape, seed=seed) * np.float32(math.sqrt(2 / math.prod(shape[1:])))


def batchnorm_vectors(channels):
    scale, bias, mean, variance = (normal(channels, seed=seed) / 4 for seed in range(4))
    return scale + 1, bias, mean, np.abs(variance) + np.float32(0.5)


def odd_network(batch):
    """Every kind of convolution and pooling, a residual, a concat and a dense layer."""
    net = OnnxWriter()
    x = net.input("x", [batch, 3, 45, 37])
    x = net.Conv(x, filters(35, 3, 5, 5), normal(35), strides=[2, 2], pads=[2, 1, 2, 2])
    x = net.LRN(net.Relu(x), size=5, alpha=0.1)
    y = net.Conv(x, filters(35, 35, 3, 3), pads=[1] * 4)
    x = net.Relu(net.Add(net.BatchNormalization(y, *batchnorm_vectors(35)), x))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    branches = [
        net.Sigmoid(net.Conv(x, filters(13, 35, 1, 1))),
        net.Conv(x, filters(35, 1, 3, 3), group=35, pads=[1] * 4),
        net.Conv(x, filters(15, 7, 3, 3), group=5, dilations=[2, 2], pads=[2] * 4),
        net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    ]
    features = net.LeakyRelu(net.Concat(*branches, axis=1))
    pooled = net.Flatten(net.GlobalAveragePool(features))
    logits = net.Gemm(pooled, filters(11, 98), normal(11), transB=1)
    return net.model({"features": features, "logits": logits, "classes": net.Softmax(logits)})


def twin(channels_last):
    """If `channels_last`, as converters from TensorFlow write it: transposes around each conv."""
    net = OnnxWriter()
    last, first = [0, 2, 3, 1], [0, 3, 1, 2]

    def order(items):
        return [items[axis] for axis in last] if channels_last else items

    def spatial(op, x, *weights, **attributes):
        x = net.Transpose(x, perm=first) if channels_last else x
        x = net.node(op, x, *weights, **attributes)[0]
        return net.Transpose(x, perm=last) if channels_last else x

    def conv(x, outputs, inputs, size, seed):
        x = spatial(
            "Conv", x, filters(outputs, inputs, size, size, seed=seed), pads=[size // 2] * 4
        )
        scale, bias = (normal(outputs, seed=seed + k).reshape(order([1, -1, 1, 1])) for k in (1, 2))
        return net.Add(net.Mul(x, scale), bias)

    x = net.Relu(conv(net.input("x", order([1, 3, 30, 26])), 32, 3, 3, seed=0))
    x = net.Relu(net.Add(conv(net.Relu(conv(x, 32, 32, 3, seed=3)), 32, 32, 3, seed=6), x))
    x = spatial("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.Concat(conv(x, 16, 32, 1, seed=9), net.Tanh(x), axis=3 if channels_last else 1)
    x = net.Pad(x, np.array([*order([0, 0, 0, 0]), *order([0, 0, 1, 1])]))
    x = net.Relu(conv(x, 48, 48, 3, seed=12))
    x = net.ReduceMean(x, axes=[1, 2] if channels_last else [2, 3], keepdims=0)
    return net.model({"logits": net.MatMul(x, filters(48, 10))})
