"""Converters for Fourier transforms and mel filters."""

import numpy as np

from layoutc.building.fourier import Complex, dft, fitted, interleaved
from layoutc.building.limits import made
from layoutc.building.network import Network
from layoutc.frontends.onnx.layer import OnnxLayer, axis_of, converts, dtype_of
from layoutc.ir import Formula, Value, call, require
from layoutc.ir.sizes import highest
from layoutc.ops import Gather
from layoutc.ops.axes import invert


def _signal(layer: OnnxLayer) -> Complex:
    data = layer.input()
    require(
        data.type.rank >= 2 and data.shape[-1] in (1, 2),
        f"the last axis of {data.type} must hold a real number, or the two parts of a complex one",
    )
    return Complex(*(layer.net.take(data, data.type.rank - 1, x) for x in range(data.shape[-1])))


def _length(layer: OnnxLayer, name: str, position: int, default: int) -> int:
    (length,) = layer.sizes(name, position, [], low=1) or [default]
    return length


@converts("DFT")
def fourier_transform(layer: OnnxLayer) -> Value:
    net, signal, rank = layer.net, _signal(layer), layer.input().type.rank
    axis = axis_of(layer.scalar("axis", 2, -2 if layer.opset >= 20 else 1), rank)
    require(axis < rank - 1, "its axis must not be the last, which holds the parts of a number")
    is_inverse, is_onesided = (bool(layer.attribute(x, 0)) for x in ("inverse", "onesided"))
    is_to_real, given = is_inverse and is_onesided, signal.shape[axis]
    length = _length(layer, "dft_length", 1, 2 * (given - 1) if is_to_real else given)

    perm = (*range(axis), *range(axis + 1, rank - 1), axis)
    signal = signal.each(lambda x: net.transpose(x, perm))
    if is_to_real:
        signal = signal.each(lambda x: _with_mirror_images(net, x, length))
    bins = length // 2 + 1 if is_onesided and not is_inverse else length
    result = dft(net, signal, length, bins, inverse=is_inverse)
    if is_to_real:
        result = Complex(result.real)
    if is_inverse:
        result = result.each(lambda x: net.map(lambda y: y / length, x))
    return interleaved(net, result.each(lambda x: net.transpose(x, invert(perm))))


def _with_mirror_images(net: Network, half: Value, length: int) -> Value:
    """To the real part of the signal, a bin adds as much as its mirror image, if it has one."""

    def counted(x: Formula, at: Formula) -> Formula:
        return call("select", call("equal", call("fmod", 2 * at, length), 0), x, 2 * x)

    half = fitted(net, half, length // 2 + 1)
    return net.map(counted, half, net.positions(half, half.type.rank - 1))


@converts("STFT")
def short_time_transform(layer: OnnxLayer) -> Value:
    net, data, window = layer.net, layer.input(), layer.optional(2)
    signal = Complex(data) if data.type.rank == 2 else _signal(layer)  # as PyTorch writes it
    require(len(signal.shape) == 2, f"{data.type} is not a batch of signals")
    require(not window or window.type.rank == 1, "its window must be a vector")
    step = layer.scalar("frame_step", 1)
    length = _length(layer, "frame_length", 3, (window or signal).shape[-1])
    net.expect(1, "<=", step, f"frames cannot be {step} apart")
    net.expect(1, "<=", length, f"frames cannot have length {length}")
    net.expect(length, "<=", signal.shape[1], f"the signal is shorter than a frame of {length}")
    frames = signal.each(lambda x: _frames(net, x, length, step))
    if window:
        net.expect(window.shape[0], "==", length, f"{window.type} is no window of length {length}")
        frames = frames.each(lambda x: net.map(Formula.__mul__, x, window))
    bins = length // 2 + 1 if layer.attribute("onesided", 1) else length
    return interleaved(net, dft(net, frames, length, bins))


def _frames(net: Network, signals: Value, length: int, step: int) -> Value:
    """[batch, frames, length]. Whole steps are gathered, so that few indices are needed."""
    batch, samples = signals.shape
    step = min(step, highest(samples))  # any longer one leaves one frame too
    count, span = (samples - length) // step + 1, (length + step - 1) // step
    chunks = count - 1 + span
    signals = net.reshape(fitted(net, signals, chunks * step), (batch, chunks, 1, step))
    starts = net.reshape(net.arange(count), (1, count, 1, 1))
    indices = net.map(Formula.__add__, starts, net.reshape(net.arange(span), (span, 1)))
    frames = net.reshape(net.add(Gather((1,)), signals, indices), (batch, count, span * step))
    return net.narrow(frames, 2, 0, length)


@converts("MelWeightMatrix")
def mel_weight_matrix(layer: OnnxLayer) -> Value:
    names = "num_mel_bins", "dft_length", "sample_rate", "lower_edge_hertz", "upper_edge_hertz"
    bands, length, rate, *hertz = (layer.scalar(name, at) for at, name in enumerate(names))
    require(min(bands, length, rate) >= 1, "its bins, length and sample rate must be positive")
    bins = length // 2 + 1
    require(
        all(0 <= (length + 1) * x // rate < bins for x in hertz) and hertz[0] <= hertz[1],
        f"the band from {hertz[0]} to {hertz[1]} Hz does not fit a sample rate of {rate}",
    )
    made(bins, bands + 2)
    # As ONNX defines it, the edges stop a step short of the top, and are rounded down to bins.
    lowest, highest = np.log1p(np.array(hertz) / 700)
    mels = np.linspace(lowest, highest, bands + 2, endpoint=False)
    frequencies = np.append(hertz[0], 700 * np.expm1(mels[1:]))
    edges = (length + 1) * frequencies // rate
    at, left, centre, right = np.arange(bins)[:, None], edges[:-2], edges[1:-1], edges[2:]
    rising = 1 - (centre - at) / np.maximum(centre - left, 1)
    falling = 1 - (at - centre) / np.maximum(right - centre, 1)
    weights = np.maximum(np.minimum(rising, falling), 0)
    return layer.net.constant(weights, dtype_of(layer.attribute("output_datatype", 1)))
