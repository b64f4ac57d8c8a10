"""OpenCV's arithmetic on images, which is Caffe's, so that neither has to be installed."""

import numpy as np

from layoutc.data.transform import Array

_ONE = 1 << 11  # the weights of a resize are in fixed point
_PNG_LUMA = np.array([9797, 19234, 3737], np.int32)  # of red, green and blue, in 15 bits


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


def gray_of_png(rgb: Array) -> Array:
    """OpenCV leaves this to libpng, which rounds down."""
    return np.asarray((rgb @ _PNG_LUMA) >> 15, np.uint8)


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
