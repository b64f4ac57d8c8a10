"""Weights as a part whose products cannot overflow int16, and the few outliers that are left.

x86 without VNNI multiplies uint8 by int8 only in pairs, whose sums saturate at 16 bits. No data can
take a sum that far if its positive weights add up to at most 128, and its negative ones too.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Axes, DType, Op, TensorType, require

OUTLIER_INPUTS = 3
WORD = 4  # weights, in two pairs
_BUDGET = 128


@dataclass(frozen=True)
class SplitOutliers(Op):
    """The first result is safe where the pairs of `depth` neighbouring words share their sums.

    The others are the rest, as a sparse matrix of `count` blocks, each a word of k by a `panel` of
    n and safe at depth 1: where each panel's blocks start, their words, and their values. Words
    are counted along the `k_axes`, of which the last is filled up to whole words.
    """

    n_axis: int
    k_axes: Axes
    depth: int
    panel: int
    count: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (weights,) = inputs
        require(weights.dtype is DType.i8, f"{weights} are not int8")
        panels = -(-weights.shape[self.n_axis] // self.panel)
        return (
            weights.with_shape(weights.shape),
            TensorType.plain(DType.i32, (panels + 1,)),
            TensorType.plain(DType.i32, (self.count,)),
            TensorType.plain(DType.i8, (self.count, self.panel, WORD)),
        )

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        (weights,) = inputs
        safe, *rest = split(as_words(weights, self.n_axis, self.k_axes), self.depth)
        parts = _in_panels(np.concatenate(rest or [np.zeros_like(safe)], axis=1), self.panel)
        panels, words = np.nonzero(parts.any(axis=(2, 3)))
        require(len(words) <= self.count, f"the weights have {len(words)} blocks of outliers")
        unused = (0, self.count - len(words))
        return (
            _from_words(safe, weights.shape, self.n_axis, self.k_axes),
            np.searchsorted(panels, np.arange(len(parts) + 1)),
            np.pad(words % safe.shape[1], unused),
            np.pad(parts[panels, words], [unused, (0, 0), (0, 0)]),
        )


def as_words(weights: Array, n_axis: int, k_axes: Axes) -> Array:
    """By column of the product, word of k, and place in the word."""
    ordered = np.moveaxis(weights, (n_axis, *k_axes), range(1 + len(k_axes)))
    channels = weights.shape[k_axes[-1]]
    by_tap = ordered.reshape(len(ordered), -1, channels)
    filled = np.pad(by_tap, [(0, 0), (0, 0), (0, -channels % WORD)])
    return np.ascontiguousarray(filled).reshape(len(ordered), -1, WORD)


def split(words: Array, depth: int) -> Iterator[Array]:
    """Parts that add up to the words: one that is safe at the depth, and others at depth 1."""
    yield (part := _safe_part(words, depth))
    while (words := words - part).any():
        yield (part := _safe_part(words, 1))


def count_blocks(is_outlier: Array, panel: int) -> int:
    """Of flags by column and word."""
    return int(np.logical_or.reduceat(is_outlier, range(0, len(is_outlier), panel)).sum())


def with_outliers(
    safe: Array, n_axis: int, k_axes: Axes, starts: Array, words: Array, values: Array
) -> Array:
    """Undo `SplitOutliers`."""
    whole = _in_panels(own := as_words(safe, n_axis, k_axes), values.shape[1]).copy()
    panels = np.repeat(np.arange(len(whole)), np.diff(starts))
    np.add.at(whole, (panels, words[: len(panels)]), values[: len(panels)])
    columns = whole.swapaxes(1, 2).reshape(-1, *own.shape[1:])[: len(own)]
    return _from_words(columns, safe.shape, n_axis, k_axes)


def _safe_part(words: Array, depth: int) -> Array:
    """Each weight in turn takes what the earlier ones have left of its sign's budget."""
    sums = words.reshape(len(words), -1, depth, 2, 2)
    safe = np.empty_like(sums)
    highest, lowest = np.full((2, *sums[:, :, 0, :, 0].shape), _BUDGET, np.int16)
    lowest = -lowest
    for word, place in np.ndindex(depth, 2):
        taken = np.clip(sums[:, :, word, :, place], lowest, highest)
        safe[:, :, word, :, place] = taken
        highest, lowest = highest - np.maximum(taken, 0), lowest - np.minimum(taken, 0)
    return safe.reshape(words.shape)


def _in_panels(words: Array, panel: int) -> Array:
    """By panel, word, column of the panel, and place in the word."""
    filled = np.pad(words, [(0, -len(words) % panel), (0, 0), (0, 0)])
    return filled.reshape(-1, panel, *words.shape[1:]).swapaxes(1, 2)


def _from_words(words: Array, shape: Sequence[int], n_axis: int, k_axes: Axes) -> Array:
    order = (n_axis, *k_axes)
    order += tuple(axis for axis in range(len(shape)) if axis not in order)
    taps, channels = math.prod(shape[axis] for axis in k_axes[:-1]), shape[k_axes[-1]]
    ordered = words.reshape(len(words), taps, -1)[..., :channels]
    return ordered.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
