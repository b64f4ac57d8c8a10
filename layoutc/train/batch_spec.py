"""Checking a caller's rows and labels, before a step can change any weight."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from layoutc.building.trainable import DATA
from layoutc.errors import DataError, UsageError
from layoutc.ir import Array, TensorType
from layoutc.train.engine import Arrays


@dataclass(frozen=True)
class BatchSpec:
    """The types of one batch's rows and labels. `classes` is 0 where labels are not classes."""

    x: TensorType
    y: TensorType
    classes: int

    def checked(self, x: ArrayLike, y: ArrayLike | None) -> tuple[Array, Array]:
        """Any number of rows."""
        if y is None:
            raise UsageError("the batches have no labels. Give a pair of rows and labels.")
        rows, labels = _rows_of("x", x, self.x), _rows_of("y", y, self.y)
        if len(rows) != len(labels):
            raise UsageError(f"x has {len(rows)} rows, and y has {len(labels)}")
        if self.classes and (wrong := np.setdiff1d(labels, range(self.classes))).size:
            raise DataError(
                f"label {wrong[0]:g} is not a whole number from 0 to {self.classes - 1}"
            )
        return rows, labels

    def batches(self, x: Array, y: Array) -> Iterator[tuple[Arrays, int]]:
        """Each batch, and how many of its rows are real: a short one repeats its last."""
        size = self.x.shape[0]
        for start in range(0, len(x), size):
            count = min(size, len(x) - start)
            padded = np.minimum(start + np.arange(size), len(x) - 1)
            taken = slice(start, start + size) if count == size else padded
            yield {DATA + "x": x[taken], DATA + "y": y[taken]}, count


def _rows_of(name: str, given: ArrayLike, type: TensorType) -> Array:
    try:
        array = np.asarray(given, type.dtype.numpy)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be an array of numbers") from None
    own, wanted = ([n for n in shape[1:] if n != 1] for shape in (array.shape, type.shape))
    if not array.ndim or own != wanted:
        raise UsageError(f"{name} must have shape {type.shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise DataError(f"{name} holds a value that is not finite")
    return array.reshape(len(array), *type.shape[1:])
