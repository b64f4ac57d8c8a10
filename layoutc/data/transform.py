"""What is done to a decoded image before a net sees it."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike, NDArray

from layoutc.data.messages import Blob
from layoutc.errors import DataError, UsageError

Array = NDArray[Any]
Mean = ArrayLike | os.PathLike[str] | None
DRAWS = 3  # random numbers for each row: where to crop, down and across, and whether to mirror


@dataclass(frozen=True, eq=False)
class Transform:
    """The steps that prepare a row: crop, (x − mean) / std × scale, and mirror.

    Rows end in channels, height and width.
    """

    mean: Array | None = None
    scale: float = 1
    crop: int | None = None
    random_crop: bool = False
    mirror: bool = False
    std: Array | None = None
    centres_to_even: bool = False  # between two pixels, as torchvision does; Caffe rounds down

    @property
    def is_identity(self) -> bool:
        keeps_values = self.mean is None and self.std is None and self.scale == 1
        return keeps_values and not (self.crop or self.mirror)

    def __call__(self, row: Array, draws: Array) -> Array:
        """Raises ValueError if the row does not fit."""
        if (self.crop or self.mirror) and row.ndim < 2:
            raise ValueError(f"it has shape {row.shape}, and only images are cropped or mirrored")
        window = self._window(row.shape, draws)
        result: Array = row[window]
        if self.mean is not None:
            result = np.subtract(result, _spread("mean", self.mean, row)[window], dtype=np.float32)
        if self.std is not None:
            result = np.divide(result, _spread("std", self.std, row)[window], dtype=np.float32)
        if self.scale != 1:
            result = np.multiply(result, self.scale, dtype=np.float32)
        return result[..., ::-1] if self.mirror and draws[2] < 0.5 else result

    def channels_last(self, row: Array, draws: Array) -> Array:
        """For a row by height, width and channel. A mean image may be either way round."""
        own = self
        if self.mean is not None and self.mean.shape == row.shape:
            own = replace(self, mean=np.moveaxis(self.mean, -1, 0))
        return np.moveaxis(own(np.moveaxis(row, -1, 0), draws), 0, -1)

    def _window(self, shape: tuple[int, ...], draws: Array) -> tuple[Any, ...]:
        if not self.crop:
            return (...,)
        if min(spare := [extent - self.crop for extent in shape[-2:]]) < 0:
            raise ValueError(f"it is {shape[-2]}×{shape[-1]}, too small for a crop of {self.crop}")
        starts = (
            int(draw * (room + 1)) if self.random_crop else self._centre(room)
            for draw, room in zip(draws, spare, strict=False)
        )
        return (..., *(slice(start, start + self.crop) for start in starts))

    def _centre(self, room: int) -> int:
        return round(room / 2) if self.centres_to_even else room // 2


def _spread(name: str, values: Array, row: Array) -> Array:
    """One number, one for each channel, or an image, in the shape of the row."""
    if values.squeeze().shape == row.squeeze().shape:
        return values.reshape(row.shape)
    if values.size > 1 and values.squeeze().shape != row.shape[:1]:
        raise ValueError(f"it has shape {row.shape}, and the {name} has {values.shape}")
    return np.broadcast_to(values.reshape(-1, *[1] * (row.ndim - 1)), row.shape)


def std_from(std: ArrayLike | None) -> Array | None:
    """A number, or one for each channel."""
    if std is None:
        return None
    with suppress(TypeError, ValueError):
        values = np.asarray(std, np.float32).squeeze()
        if values.size and values.ndim <= 1 and np.all(np.isfinite(values) & (values > 0)):
            return values
    raise UsageError(f"std is a number above 0, or one for each channel, not {std!r}")


def mean_from(mean: Mean) -> Array | None:
    """A number, one for each channel, an image, or a .binaryproto or .npy file with an image."""
    if not isinstance(mean, str | os.PathLike):
        return None if mean is None else np.asarray(mean, np.float32)
    try:
        if Path(mean).suffix == ".npy":
            return np.asarray(np.load(mean), np.float32)
        blob = Blob.FromString(Path(mean).read_bytes())
        shape = blob.shape.dim[-3:] or (blob.channels, blob.height, blob.width)
        if not blob.data:
            raise ValueError("it holds no numbers")
        return np.array(blob.data, np.float32).reshape(shape)
    except OSError as error:
        raise UsageError(f"cannot read the mean {mean}: {error.strerror}") from None
    except (DecodeError, EOFError, ValueError):
        raise DataError(f"{mean} is not a mean image, or is cut short") from None
