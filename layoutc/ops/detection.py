"""Ops on boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from layoutc.ir import Array, DType, Op, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ir.guards import expect, expect_shape


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """For each image and class, the indices of up to `count` boxes, best first, and then -1.

    It takes boxes (images, classes or 1, n, 4) as their low and high corners, scores
    (images, classes, n), and a threshold of at least 0. In order of score, a box is kept unless its
    intersection over union with one that was kept is over the threshold. Of equal scores the
    earlier is first. A score of NaN rules its box out. A box that is inverted or holds a NaN
    overlaps nothing. While the threshold is over 0.5, each box that is kept scales it by `decay`.
    """

    count: int
    decay: float = 1.0

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        boxes, scores, threshold = inputs
        problem = f"boxes {boxes}, scores {scores} and threshold {threshold} do not fit together"
        require((boxes.rank, scores.rank, threshold.rank) == (4, 3, 0), problem)
        require(boxes.dtype == scores.dtype == threshold.dtype and boxes.dtype.is_float, problem)
        require(0 < self.decay <= 1, f"the threshold cannot decay by {self.decay}")
        images, classes, total = scores.shape
        expect_shape(
            boxes.shape, (images, 1 if boxes.shape[1] == 1 else classes, total, 4), problem
        )
        expect(0, "<=", self.count, f"it cannot keep {self.count} boxes")
        return (TensorType.plain(DType.i64, (images, classes, self.count)),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        # An overlap may meet the threshold exactly, so both are rounded as a kernel's are.
        dtype = np.promote_types(types[0].dtype.numpy, np.float32)
        boxes, scores = np.asarray(inputs[0], dtype), inputs[1]
        boxes = np.broadcast_to(boxes, (*scores.shape, 4))
        result = np.full((*scores.shape[:2], self.count), -1)
        for line in np.ndindex(scores.shape[:2]):
            threshold, left = dtype.type(inputs[2]), np.argsort(-scores[line], kind="stable")
            left = left[~np.isnan(scores[line][left])]
            worst = np.zeros(len(left), dtype)
            for place in range(self.count):
                if not len(left):
                    break
                result[line][place] = left[0]
                threshold *= dtype.type(self.decay if threshold > 0.5 else 1)
                worst = np.fmax(worst[1:], _overlaps(boxes[line][left[0]], boxes[line][left[1:]]))
                left, worst = left[1:][worst <= threshold], worst[worst <= threshold]
        return (result,)


def _overlaps(box: Array, others: Array) -> Array:
    def area(low: Array, high: Array) -> Array:
        return np.asarray(np.maximum(high - low, 0).prod(-1))

    with np.errstate(all="ignore"):
        shared = area(np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:]))
        union = area(box[:2], box[2:]) + area(others[:, :2], others[:, 2:]) - shared
        return np.asarray(shared / union)


@dataclass(frozen=True)
class RoiAlign(Op):
    """Each box of an image, pooled into a grid of `bins` by bilinear samples.

    It takes images (N, C, H, W), boxes (R, 4) as x, y, width and height in pixels, and for each the
    index of its image, in range. A bin has `samples` a side, or for 0 one to each pixel that it
    spans. A sample more than a pixel outside the image is 0. As in ONNX, "max" is taken over the
    samples' four weighted terms, and not over their sums.
    """

    kind: Literal["mean", "max"]
    bins: tuple[int, int]
    samples: int

    @property
    def usual_taps(self) -> int:
        """The pixels that one result reads."""
        return 4 * (self.samples or 2) ** 2

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        data, boxes, images = inputs
        problem = f"images {data}, boxes {boxes} and indices {images} do not fit together"
        require((data.rank, images.rank, images.dtype) == (4, 1, DType.i64), problem)
        require(data.dtype == boxes.dtype and data.dtype.is_float, problem)
        require(self.kind in ("mean", "max"), f"there is no pooling by {self.kind!r}")
        require(min(self.bins) > 0, f"a box cannot have {self.bins} bins")
        require(self.samples >= 0, f"a bin cannot have {self.samples} samples a side")
        expect_shape(boxes.shape, (images.size, 4), problem)
        for extent in data.shape[2:]:
            expect(1, "<=", extent, f"images {data} have no pixels")
        return (data.with_shape((boxes.shape[0], data.shape[1], *self.bins)),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data, boxes, images = inputs
        dtype = np.promote_types(types[1].dtype.numpy, np.float32)
        result = np.zeros((len(boxes), data.shape[1], *self.bins))
        for at, (x, y, width, height) in enumerate(boxes.astype(dtype)):
            rows, row_weights, down = self._taps(y, height, self.bins[0], data.shape[2])
            columns, column_weights, across = self._taps(x, width, self.bins[1], data.shape[3])
            if rows.size and columns.size:
                pixels = widened(data[images[at]][:, rows[:, :, None, None], columns])
                terms = pixels * row_weights[:, :, None, None] * column_weights
                is_max = self.kind == "max"
                result[at] = terms.max((2, 4)) if is_max else terms.sum((2, 4)) / down / across
        return (result,)

    def _taps(
        self, start: Array, length: Array, bins: int, extent: int
    ) -> tuple[Array, Array, float]:
        """Along one axis: each bin's pixels and their weights, and how many samples it has."""
        step = length / length.dtype.type(bins)
        count = float(self.samples or np.ceil(step))
        corners = start + np.arange(bins, dtype=step.dtype)[:, None] * step
        taken, first = int(count) if 0 < count < math.inf else int(count > 0 or count != count), 0
        with np.errstate(all="ignore"):
            if not self.samples and taken > (most := most_samples(extent)):
                taken, first = (
                    most,
                    np.clip(np.floor((-1 - corners) / step * count) - 2, 0, count - most),
                )
            places = corners + (first + np.arange(taken, dtype=step.dtype) + 0.5) * step / count
        is_outside = (places < -1) | (places > extent)
        places = np.clip(places, 0, extent - 1)
        below = np.nan_to_num(places).astype(np.int64)
        pixels = np.hstack([below, np.minimum(below + 1, extent - 1)])
        fraction = widened(places) - below
        weights = np.hstack([np.where(is_outside, 0, x) for x in (1 - fraction, fraction)])
        return pixels, weights, count


def most_samples(extent: int) -> int:
    """Adaptive samples lie over half a pixel apart, so that this many span an image and more."""
    return 2 * extent + 8
