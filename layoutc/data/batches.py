"""Batches that are fetched in the background."""

import itertools
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from layoutc.data.images import Channels
from layoutc.data.opening import open_source
from layoutc.data.source import Batch, Source
from layoutc.data.transform import DRAWS, Array, Mean, Transform, mean_from
from layoutc.errors import DataError, UsageError

_BATCHES_IN_HAND = 4  # the caller's last two, and the pages and the raw rows of the one being made
_MOST_AHEAD = 64


@dataclass
class Statistics:
    """Since the batches were made. `wait_seconds` includes the first wait."""

    batches: int = 0
    fetch_seconds: float = 0
    wait_seconds: float = 0
    first_wait_seconds: float = 0


@dataclass(frozen=True)
class Shard:
    """Of an epoch's order of rows, a rank takes every `ranks`-th."""

    rows: int
    shuffle: bool
    seed: int
    rank: int
    ranks: int

    def __len__(self) -> int:
        return len(range(self.rank, self.rows, self.ranks))

    def indices(self, start: int, stop: int) -> Array:
        """Positions count on from one epoch into the next."""
        epochs, within = np.divmod(np.arange(start, stop), len(self))
        places: Array = self.rank + self.ranks * within
        for epoch in np.unique(epochs).tolist() if self.shuffle else ():
            places[epochs == epoch] = _order(self.rows, self.seed, epoch)[places[epochs == epoch]]
        return places


@dataclass(eq=False)
class Batches:
    """Each pass over it is an epoch, with an order and crops of its own."""

    _source: Source
    _size: int
    _shard: Shard
    _transform: Transform
    _budget: float
    _epochs: Iterator[int] = field(default_factory=itertools.count)
    statistics: Statistics = field(default_factory=Statistics)

    def __len__(self) -> int:
        return -(-len(self._shard) // self._size)

    def __iter__(self) -> Generator[Batch, None, None]:
        first = next(self._epochs) * len(self._shard)
        end = first + len(self._shard)
        starts = range(first, end, self._size)
        return self._prefetched((start, min(start + self._size, end)) for start in starts)

    def _numbered(self, numbers: Iterable[int]) -> Generator[Batch, None, None]:
        """Whole batches by their numbers, which wrap around the end as Caffe's do."""
        if not len(self._shard):
            raise DataError(f"the data set has {self._shard.rows} rows, which leaves a rank none")
        return self._prefetched((at * self._size, (at + 1) * self._size) for at in numbers)

    def _prefetched(self, spans: Iterable[tuple[int, int]]) -> Generator[Batch, None, None]:
        fetcher, counts = ThreadPoolExecutor(1, "layoutc-fetch"), self.statistics
        started = (fetcher.submit(self._fetch, *span) for span in spans)
        try:
            pending = deque(itertools.islice(started, 1))
            while pending:
                asked = time.perf_counter()
                batch = pending.popleft().result()
                counts.wait_seconds += time.perf_counter() - asked
                if not counts.batches:
                    counts.first_wait_seconds = counts.wait_seconds
                counts.batches += 1
                pending += itertools.islice(started, max(self._depth(batch) - len(pending), 0))
                yield batch
        finally:
            fetcher.shutdown(cancel_futures=True)

    def _depth(self, batch: Batch) -> int:
        nbytes = sum(part.nbytes for part in batch if part is not None)
        return int(min(max(self._budget / max(nbytes, 1) - _BATCHES_IN_HAND, 1), _MOST_AHEAD))

    def _fetch(self, start: int, stop: int) -> Batch:
        """A function of the position alone, so that a run can resume anywhere."""
        began, shard = time.perf_counter(), self._shard
        draws = np.random.default_rng([shard.seed, shard.rank, start, 1]).random(
            (stop - start, DRAWS)
        )
        batch = self._source.fetch(shard.indices(start, stop), self._transform, draws)
        self.statistics.fetch_seconds += time.perf_counter() - began
        return batch


def batches(
    source: Any,
    size: int = 64,
    *,
    prefetch_mb: float = 300,
    mean: Mean = None,
    scale: float = 1,
    crop: int | None = None,
    random_crop: bool = False,
    mirror: bool = False,
    resize: tuple[int, int] | None = None,
    channels: Channels | None = None,
    shuffle: bool = False,
    seed: int = 0,
    rank: int = 0,
    ranks: int = 1,
) -> Batches:
    """Pairs of rows and labels, or of rows and None. The last may be short. See docs/data.md."""
    for is_right, rule in (
        (_is_whole(size, 1), f"size must be a whole number from 1, not {size!r}"),
        (
            isinstance(prefetch_mb, Real) and prefetch_mb >= 0,
            f"prefetch_mb cannot be {prefetch_mb!r}",
        ),
        (isinstance(scale, Real), f"scale must be a number, not {scale!r}"),
        (crop is None or _is_whole(crop, 1), f"crop is the side of a square, not {crop!r}"),
        (crop or not random_crop, "random_crop needs a crop"),
        (resize is None or _is_size(resize), f"resize is a height and a width, not {resize!r}"),
        (
            channels in (None, *get_args(Channels)),
            f"channels is rgb, bgr or gray, not {channels!r}",
        ),
        (_is_whole(seed, 0), f"seed must be a whole number from 0, not {seed!r}"),
        (
            _is_whole(rank, 0) and _is_whole(ranks, rank + 1),
            f"rank must be from 0 and below ranks, and they are {rank!r} and {ranks!r}",
        ),
    ):
        if not is_right:
            raise UsageError(rule)
    opened = open_source(source, channels, resize)
    shard = Shard(len(opened), shuffle, seed, rank, ranks)
    transform = Transform(mean_from(mean), scale, crop, random_crop, mirror)
    return Batches(opened, size, shard, transform, prefetch_mb * 1e6)


def _is_whole(number: Any, least: int) -> bool:
    return isinstance(number, Integral) and int(number) >= least


def _is_size(size: Any) -> bool:
    return np.shape(size) == (2,) and all(_is_whole(side, 1) for side in size)


@lru_cache(maxsize=4)
def _order(rows: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(rows)
