"""What every data set provides."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from layoutc.data.transform import Array, Transform
from layoutc.errors import DataError

Batch = tuple[Any, Array | None]  # rows, or a dict of them by input, and their labels

_MOST_DECODERS = 8


class Source(ABC):
    """A data set whose rows can be fetched in any order."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def fetch(self, indices: Array, transform: Transform, draws: Array) -> Batch:
        """These rows, in memory of their own. Several threads may call it."""

    def name_of(self, index: int) -> str:
        """What a user knows this row by."""
        return f"row {index}"


@dataclass(frozen=True)
class Record:
    """One image and its label, found but not yet decoded."""

    name: str
    decode: Callable[[], Array]
    label: int | None
    is_compressed: bool


class Records(Source):
    """A data set of images that are read one by one, and come out as float32."""

    is_ragged = False  # if so, they are fetched one at a time, each at its own size
    _shape: tuple[int, ...] | None = None

    @abstractmethod
    def records(self, indices: Iterable[int]) -> list[Record]: ...

    def fetch(self, indices: Array, transform: Transform, draws: Array) -> Batch:
        records = self.records(indices.tolist())

        def image(at: int) -> Array:
            with blaming(records[at].name):
                return transform(records[at].decode(), draws[at])

        labels = [record.label for record in records]
        numbers = None if None in labels else np.array(labels, np.int64)
        if self.is_ragged:
            return np.array(image(0)[None], np.float32), numbers
        self._shape = self._shape or image(0).shape
        rows = np.empty((len(records), *self._shape), np.float32)

        def fill(at: int) -> None:
            if (row := image(at)).shape != self._shape:
                raise DataError(
                    f"{records[at].name} has shape {row.shape}, and those before it "
                    f"{self._shape}. Resize or crop them."
                )
            rows[at] = row

        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_DECODERS)) as decoders:
            # Only decompressing lets go of the GIL for long enough to gain from threads.
            list((decoders.map if records[0].is_compressed else map)(fill, range(len(rows))))
        return rows, numbers


@dataclass(frozen=True)
class Labelled(Source):
    """The rows of one data set, with those of another as their labels."""

    rows: Source
    labels: Source

    def __len__(self) -> int:
        return len(self.rows)

    def fetch(self, indices: Array, transform: Transform, draws: Array) -> Batch:
        rows, _ = self.rows.fetch(indices, transform, draws)
        return rows, self.labels.fetch(indices, Transform(), draws)[0]


@dataclass(frozen=True)
class ByInput(Source):
    """A data set for each of a model's inputs, all of one length. The first is transformed."""

    sources: Mapping[str, Source]

    def __len__(self) -> int:
        return len(next(iter(self.sources.values())))

    def fetch(self, indices: Array, transform: Transform, draws: Array) -> Batch:
        fetched = {
            name: source.fetch(indices, Transform() if at else transform, draws)
            for at, (name, source) in enumerate(self.sources.items())
        }
        _, labels = next(iter(fetched.values()))
        return {name: rows for name, (rows, _) in fetched.items()}, labels


@contextmanager
def blaming(record: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read {record}: {reason}") from None
