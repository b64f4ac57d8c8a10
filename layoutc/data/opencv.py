"""OpenCV's arithmetic on images, which is Caffe's, so that neither has to be installed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layoutc.data.transform import Array

_ONE = 1 << 11  # the weights of a resize are in fixed point
_PNG_LUMA = np.array([9797, 19234, 3737], np.int32)  # of red, green and blue, in 15 bits
_SRGB_GAMMA, _NEGLIGIBLE_GAMMA = 0.45455, 0.05


def resize_bilinear(pixels: Array, height: int, width: int) -> Array:
    """Of bytes by row, column and channel. Each blends its four neighbours, without antialiasing.

    The shifts drop the bits that `cv::resize` drops, so that every pixel is the same.
    """
    old_height, old_width, channels = pixels.shape
    across = _neighbours(np.clip(_centres(old_width, width), 0, old_width - 1), old_width)
    total = np.full((height, width, channels), 2, np.int32)  # 2 rounds the last shift
    for rows, row_weights in _neighbours(_centres(old_height, height), old_height):
        lines = pixels[rows]
        left, right = (lines.take(columns, 1) * weights[:, None] for columns, weights in across)
        total += (((left + right) >> 4) * row_weights[:, None, None]) >> 16
    return (total >> 2).astype(np.uint8)


def gray_of_png(rgb: Array, info: Mapping[str, Any]) -> Array:
    """OpenCV leaves this to libpng, which mixes in linear light if `info` states a gamma."""
    gamma = _SRGB_GAMMA if "srgb" in info else info.get("gamma") or 1
    if abs(gamma - 1) <= _NEGLIGIBLE_GAMMA:
        return np.asarray((rgb @ _PNG_LUMA) >> 15, np.uint8)
    levels = np.arange(256) / 255
    to_linear, from_linear = (np.rint(255 * levels**x).astype(np.uint8) for x in (1 / gamma, gamma))
    mixed = from_linear[(to_linear[rgb] @ _PNG_LUMA + (1 << 14)) >> 15]
    is_gray = rgb.min(-1) == rgb.max(-1)
    return np.where(is_gray, rgb[..., 0], mixed)


def _centres(old: int, new: int) -> Array:
    """Where the new pixels lie among the old."""
    step = 1 / (new / old)  # old / new can differ from OpenCV's step in the last bit
    return ((np.arange(new) + 0.5) * step - 0.5).astype(np.float32)


def _neighbours(centres: Array, extent: int) -> list[tuple[Array, Array]]:
    """The indices and weights of the pixels before each centre, and of those after."""
    before = np.floor(centres)
    fraction = centres - before
    return [
        (np.clip(at, 0, extent - 1).astype(np.intp), np.rint(weight * _ONE).astype(np.int32))
        for at, weight in ((before, 1 - fraction), (before + 1, fraction))
    ]
