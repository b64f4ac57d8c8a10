"""Small networks to quantise."""

import numpy as np

from bench.writer import OnnxWriter
from tests.support import normal


def weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:]) / 2))


def residual_network(batch=1, side=14):
    """A stem, a pool, a residual block, a depthwise conv beside a concat, and a dense layer."""
    net = OnnxWriter()

    def conv(x, *shape, seed=0, **attributes):
        bias, pads = normal(shape[0], seed=seed) / 10, [shape[-1] // 2] * 4
        return net.Conv(x, weights(*shape, seed=seed), bias, pads=pads, **attributes)

    x = net.Relu(conv(net.input("x", [batch, 3, side, side]), 16, 3, 3, 3))
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.Relu(net.Add(x, conv(net.Relu(conv(x, 16, 16, 3, 3)), 16, 16, 3, 3, seed=1)))
    x = net.Concat(conv(x, 16, 1, 3, 3, group=16), conv(x, 8, 16, 1, 1), axis=1)
    x = net.Flatten(net.GlobalAveragePool(net.Relu(conv(x, 32, 24, 1, 1))))
    return net.model({"y": net.Gemm(x, weights(10, 32), normal(10), transB=1)})


def images(count=4, batch=1, side=14):
    return [{"x": normal(batch, 3, side, side, seed=seed)} for seed in range(count)]


def binary_network():
    """As BinaryNet: each batchnorm and Sign stands between two binary layers."""
    net = OnnxWriter()

    def signs(*shape):
        return np.sign(normal(*shape)) * np.abs(normal(shape[0], *[1] * (len(shape) - 1)))

    def normalised(x, channels):
        scale, bias, mean = (normal(channels, seed=seed) for seed in range(3))
        scale[0] = bias[1] = mean[1] = 0  # one channel is constant, and one is 0 where its sum is
        return net.BatchNormalization(x, scale, bias, mean, np.ones(channels, np.float32))

    x = net.Conv(net.Sign(net.input("x", [2, 20, 8, 8])), signs(40, 20, 3, 3), pads=[1] * 4)
    x = net.MaxPool(net.Sign(normalised(x, 40)), kernel_shape=[2, 2], strides=[2, 2])
    x = net.Sign(normalised(net.Conv(x, signs(24, 40, 3, 3), pads=[1] * 4), 24))
    return net.model({"y": net.Gemm(net.Flatten(x), signs(10, 384), transB=1)})


def relative_rms(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
