"""Fourier transforms, against NumPy's."""

import numpy as np
import pytest

import layoutc
from tests.onnx.ranged import check, model_of
from tests.support import normal


def numbers(x):
    return x.astype("f8") @ np.array([1, 1j][: x.shape[-1]])


def parts(x):
    return np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x[..., None]


TRANSFORMS = {(0, 0): np.fft.fft, (0, 1): np.fft.rfft, (1, 0): np.fft.ifft, (1, 1): np.fft.irfft}


def check_transform(load, shapes, length=None, inverse=0, onesided=0):
    def build(net, x):
        given = "" if length is None else np.int64(length)
        return net.DFT(x, given, np.int64(-3), inverse=inverse, onesided=onesided)

    def reference(x):
        return parts(TRANSFORMS[inverse, onesided](numbers(x), length, axis=1))

    check(load, build, *({"x": normal(*x)} for x in shapes), reference=reference, opset=20)


@pytest.mark.parametrize(("inverse", "onesided"), TRANSFORMS)
@pytest.mark.parametrize(("given", "length"), [(12, None), (9, 15), (30, 8), (700, 1200)])
def test_every_kind_of_transform(load, given, length, inverse, onesided):
    shape = (2, given, 3, 1 if onesided and not inverse else 2)
    check_transform(load, [shape], length, inverse, onesided)


@pytest.mark.parametrize("length", [1, 509, 521, 2 * 1031, 2**16])
def test_prime_and_long_lengths(load, length):
    check_transform(load, [(1, length, 2, 1)])


@pytest.mark.parametrize(("inverse", "onesided"), [(0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("length", [None, 16])
def test_a_length_that_is_known_at_run_time(load, length, inverse, onesided):
    shapes = [(n, given, 1, 1 + inverse) for n, given in [(1, 2), (3, 37), (2, 16)]]
    check_transform(load, shapes, length, inverse, onesided)


def test_tables_grow_as_the_length_does():
    model, _ = model_of(lambda net, x: net.DFT(x), [{"x": normal(1, 2**18, 2)}])
    constants = (node.outputs[0].constant for node in layoutc.read(model).nodes)
    assert sum(x.size for x in constants if x is not None) < 3 * 2**18


@pytest.mark.parametrize(
    ("length", "step", "width"), [(64, 32, 1), (25, 10, 2), (6, 9, 1), (1024, 300, 1)]
)
@pytest.mark.parametrize("spare", [[(2, 77)], [(1, 0), (3, 641), (2, 9)]])
def test_frames_of_a_signal(load, length, step, width, spare):
    def build(net, x, window):
        return net.STFT(x, np.int64(step), window, onesided=2 - width)

    def reference(x, window):
        frames = np.lib.stride_tricks.sliding_window_view(numbers(x), length, 1)[:, ::step]
        return parts(np.fft.fft(frames * window)[..., : length if width == 2 else length // 2 + 1])

    feeds = ({"x": normal(n, length + more, width), "window": normal(length)} for n, more in spare)
    check(load, build, *feeds, reference=reference)


def test_pytorch_leaves_out_the_axis_of_parts(load):
    def build(net, x):
        return net.STFT(x, np.int64(5), "", np.int64(16))

    check(load, build, {"x": normal(2, 40)})


@pytest.mark.parametrize(
    ("inputs", "problem"),
    [
        ((np.int64(0), normal(8)), "cannot be 0 apart"),
        ((np.int64(2), normal(41)), "shorter than a frame"),
        ((np.int64(2), normal(8), np.int64(9)), "no window of length 9"),
    ],
)
def test_frames_that_do_not_fit_are_refused(inputs, problem):
    model, _ = model_of(lambda net, x: net.STFT(x, *inputs), [{"x": normal(2, 40, 1)}])
    with pytest.raises(layoutc.LayoutcError, match=problem):
        layoutc.read(model)


def test_a_length_past_the_limit_is_refused():
    model, _ = model_of(lambda net, x: net.DFT(x, np.int64(2**31 - 1)), [{"x": normal(1, 4, 1)}])
    with pytest.raises(layoutc.LayoutcError, match="the limit is 16,777,216"):
        layoutc.read(model)


@pytest.mark.parametrize("settings", [(80, 400, 16000, 0, 8000), (128, 512, 22050, 20, 7600)])
def test_mel_filters(load, settings):
    def build(net, x):
        filters = net.MelWeightMatrix(*np.int64(settings[:3]), *np.float32(settings[3:]))
        return net.MatMul(x, filters)

    check(load, build, {"x": normal(3, settings[1] // 2 + 1)})
