"""Each layer against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.caffe.nets import one_layer, read, run
from tests.support import normal

X, Y, V, W = normal(2, 4, 5, 6), normal(2, 4, 5, 6, seed=1), normal(4), normal(4, seed=1)
TIES, PICKS = np.float32([[1, 3, 3, 2]]), np.float32([1, 0, 1])
FILTERS, MATRIX, SQUARE = normal(4, 4, 2, 3), normal(30, 4), normal(2, 3, 4, 4)


def channels(vector):
    return vector[:, None, None]


def patches(x, size, pad=0):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return sliding_window_view(padded, size, (2, 3))


def pooled(x, combine, size, stride, pad, counts):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    rows, columns = ([slice(i * stride, i * stride + size) for i in range(n)] for n in counts)
    windows = [[combine(padded[..., r, c], (2, 3)) for c in columns] for r in rows]
    return np.transpose(windows, (2, 3, 0, 1))


def deconvolved(x, filters, stride):
    *_, height, width = filters.shape
    out = np.zeros((2, filters.shape[1], 4 * stride + height, 5 * stride + width))
    for r, c in np.ndindex(5, 6):
        stamp = np.einsum("nc,cohw->nohw", x[..., r, c], filters)
        out[..., r * stride : r * stride + height, c * stride : c * stride + width] += stamp
    return out


def stretched(x, *sizes):
    for axis, size in enumerate(sizes, 2):
        old = np.arange(x.shape[axis])
        new = np.linspace(0, old[-1], size)
        x = np.apply_along_axis(lambda line, n=new, o=old: np.interp(n, o, line), axis, x)
    return x


def standardised(x, axes, eps=0):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def case(kind, settings, *expected, bottoms=(X,), blobs=()):
    return pytest.param(kind, settings, bottoms, blobs, expected, id=f"{kind} {settings}"[:70])


CASES = [
    case("AbsVal", "", abs(X)),
    case("BNLL", "", np.logaddexp(0, 50 * X), bottoms=[50 * X]),
    case("Clip", "clip_param { min: -0.5 max: 1 }", X.clip(-0.5, 1)),
    case("Dropout", "", X),
    case("ELU", "elu_param { alpha: 2 }", np.where(X > 0, X, 2 * np.expm1(X))),
    case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", 2 ** (X / 2 + 1)),
    case("Log", "log_param { base: 10 scale: 2 shift: 9 }", np.log10(2 * X + 9)),
    case("Power", "power_param { power: 3 scale: 2 shift: 1 }", (2 * X + 1) ** 3),
    case("PReLU", "prelu_param { channel_shared: true }", np.maximum(X, X / 4), blobs=[0.25]),
    case("ReLU", "relu_param { negative_slope: 2 }", np.where(X > 0, X, 2 * X)),
    case("ReLU6", "", (9 * X).clip(0, 6), bottoms=[9 * X]),
    case("Sigmoid", "", 1 / (1 + np.exp(-X))),
    case("Swish", "swish_param { beta: 2 }", X / (1 + np.exp(-2 * X))),
    case("TanH", "", np.tanh(X)),
    case("Threshold", "threshold_param { threshold: 2 }", [[0, 1, 1, 0]], bottoms=[TIES]),
    case("ArgMax", "argmax_param { axis: 2 }", X.argmax(2, keepdims=True)),
    case("ArgMax", "", [[[2]]], bottoms=[TIES]),
    case("ArgMax", "argmax_param { top_k: 3 out_max_val: true }", [[[2, 1, 3], [3, 3, 2]]],
         bottoms=[TIES]),
    case("Axpy", "", X[..., :1, :1] * X + Y, bottoms=[X[..., :1, :1], X, Y]),
    case("Bias", "bias_param { axis: 1 num_axes: -1 }", X + Y[0], blobs=[Y[0]]),
    case("Scale", "scale_param { bias_term: true }", X * channels(V) + channels(W), blobs=[V, W]),
    case("Scale", "scale_param { axis: 0 }", X * Y[..., :1, :1], bottoms=[X, Y[..., 0, 0]]),
    case("Eltwise", "eltwise_param { coeff: [2, -1, 1] }", 3 * X - Y, bottoms=[X, Y, X]),
    case("Eltwise", "eltwise_param { operation: PROD }", X * Y, bottoms=[X, Y]),
    case("Eltwise", "eltwise_param { operation: MAX }", np.maximum(X, Y), bottoms=[X, Y]),
    case("Embed", "embed_param { input_dim: 30 num_output: 4 }", MATRIX[[1, 0, 1]] + V,
         bottoms=[PICKS], blobs=[MATRIX, V]),
    case("InnerProduct", "inner_product_param { num_output: 4 axis: 2 transpose: true }",
         X.reshape(2, 4, 30) @ MATRIX + V, blobs=[MATRIX, V]),
    case("Reduction", "reduction_param { operation: ASUM axis: 2 coeff: 2 }",
         2 * abs(X).sum((2, 3))),
    case("Reduction", "reduction_param { operation: SUMSQ }", (X**2).sum()),
    case("Convolution",
         "convolution_param { num_output: 4 kernel_h: 2 kernel_w: 3 stride: [2, 1] }",
         np.einsum("nchwij,ocij->nohw", patches(X, (2, 3))[:, :, ::2], FILTERS) + channels(V),
         blobs=[FILTERS, V]),
    case("ConvolutionDepthwise", "convolution_param { kernel_size: [2, 3] bias_term: false }",
         np.einsum("nchwij,cij->nchw", patches(X, (2, 3)), FILTERS[0]),
         blobs=[FILTERS[0, :, None]]),
    case("Deconvolution",
         "convolution_param { num_output: 4 kernel_size: [2, 3] stride: 2 pad: 1 }",
         deconvolved(X, FILTERS, 2)[..., 1:-1, 1:-1] + channels(V), blobs=[FILTERS, V]),
    case("Im2col", "convolution_param { kernel_size: 3 pad: 1 }",
         patches(X, (3, 3), 1).transpose(0, 1, 4, 5, 2, 3).reshape(2, 36, 5, 6)),
    case("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }",
         pooled(X, np.mean, 3, 2, 1, (3, 4))),
    case("Pooling", "pooling_param { pool: AVE kernel_size: 2 stride: 2 pad: 1 }",
         pooled(X, np.mean, 2, 2, 1, (3, 4))),
    case("Pooling", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }",
         pooled(X, np.max, 2, 2, 0, (2, 3))),
    case("Pooling", "pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }",
         pooled(X, np.max, 2, 2, 0, (2, 3))),
    case("Pooling", "pooling_param { kernel_h: 1 kernel_w: 2 }", [[[[3, 3, 3]]]], [[[[1, 1, 2]]]],
         bottoms=[TIES[None, None]]),
    case("Pooling", "pooling_param { pool: STOCHASTIC global_pooling: true }", [[[[23 / 9]]]],
         bottoms=[TIES[None, None]]),
    case("SPP", "spp_param { pyramid_height: 2 }",
         np.hstack([SQUARE.max((2, 3)), pooled(SQUARE, np.max, 2, 2, 0, (2, 2)).reshape(2, -1)]),
         bottoms=[SQUARE]),
    case("BatchNorm", "", (X - channels(V) / 2) / np.sqrt(channels(W**2) / 2 + 1e-5),
         blobs=[V, W**2, [2]]),
    case("BatchNorm", "batch_norm_param { eps: 4 }", X / 2, blobs=[V, W**2, [0]]),
    case("BatchNorm", "batch_norm_param { use_global_stats: false }",
         standardised(X, (0, 2, 3), 1e-5), blobs=[V, W**2, [2]]),
    case("LRN", "lrn_param { local_size: 7 k: 2 }",
         X / (2 + (X**2).sum(1, keepdims=True) / 7) ** 0.75),
    case("LRN", "lrn_param { local_size: 3 k: 2 norm_region: WITHIN_CHANNEL }",
         X / (1 + patches(X**2, (3, 3), 1).mean((4, 5))) ** 0.75),
    case("MVN", "mvn_param { across_channels: true }", standardised(X, (1, 2, 3))),
    case("MVN", "mvn_param { normalize_variance: false }", X - X.mean((2, 3), keepdims=True)),
    case("Normalize", "norm_param { across_spatial: false channel_shared: false }",
         X / np.linalg.norm(X, axis=1, keepdims=True) * channels(V), blobs=[V]),
    case("Softmax", "softmax_param { axis: -2 }", np.exp(X) / np.exp(X).sum(2, keepdims=True)),
    case("BatchReindex", "", X[[1, 0, 1]], bottoms=[X, PICKS]),
    case("Concat", "concat_param { concat_dim: 0 }", np.vstack([X, Y]), bottoms=[X, Y]),
    case("Crop", "crop_param { offset: 1 }", X[..., 1:3, 1:4], bottoms=[X, FILTERS]),
    case("Flatten", "flatten_param { end_axis: 2 }", X.reshape(2, 20, 6)),
    case("Parameter", "parameter_param { shape { dim: 4 } }", V, bottoms=[], blobs=[V]),
    case("Permute", "permute_param { order: [0, 3] }", X.transpose(0, 3, 1, 2)),
    case("Reshape", "reshape_param { shape { dim: [0, -1, 2] } axis: 1 }", X.reshape(2, 4, 15, 2)),
    case("ShuffleChannel", "shuffle_channel_param { group: 2 }", X[:, [0, 2, 1, 3]]),
    case("Slice", "slice_param { axis: -1 slice_point: [1, 4] }", *np.split(X, [1, 4], -1)),
    case("Slice", "", *np.split(X, 2, 1)),
    case("Split", "", X, X),
    case("Tile", "tile_param { axis: 2 tiles: 3 }", np.tile(X, (3, 1))),
    case("Upsample", "upsample_param { scale: 2 }", X.repeat(2, 2).repeat(2, 3)),
    case("Interp", "interp_param { zoom_factor: 3 pad_end: -1 }",
         stretched(X[..., :4, :5], 10, 13)),
    case("Interp", "", stretched(X, 2, 3), bottoms=[X, FILTERS]),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "settings", "bottoms", "blobs", "expected"), CASES)
def test_a_layer(tmp_path, kind, settings, bottoms, blobs, expected):
    graph = read(tmp_path, one_layer(kind, settings, bottoms, len(expected)), {"it": blobs})
    for actual, wanted in zip(run(graph, *bottoms), expected, strict=True):
        assert actual.shape == np.shape(wanted)
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)
