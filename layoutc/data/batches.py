"""Batches that are fetched in the background."""

import itertools
import time
import warnings
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from layoutc.data.decoding import Channels, Decoder, Filter, Size
from layoutc.data.images import Images
from layoutc.data.opening import open_source
from layoutc.data.prefetcher import Prefetcher
from layoutc.data.source import Batch, Source
from layoutc.data.transform import DRAWS, Array, Mean, Transform, mean_from, std_from
from layoutc.data.words import Streams, Text
from layoutc.errors import DataError, UsageError

_BATCHES_IN_HAND = 4  # the caller's last two, and the pages and the raw rows of the one being made
_MOST_AHEAD = 64


@dataclass
class FetchStatistics:
    """The counts and times of fetching so far. `wait_seconds` includes the first wait."""

    batches: int = 0
    fetch_seconds: float = 0
    wait_seconds: float = 0
    first_wait_seconds: float = 0


@dataclass(frozen=True)
class RankShard:
    """One rank's part of a data set: every `ranks`-th row of each epoch's order."""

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
    """A data set in batches. Each pass over it is an epoch, with an order and crops of its own."""

    _source: Source
    _size: int
    _shard: RankShard
    _transform: Transform
    _budget: float
    _epochs: Iterator[int] = field(default_factory=itertools.count)
    statistics: FetchStatistics = field(default_factory=FetchStatistics)

    def __len__(self) -> int:
        return -(-len(self._shard) // self._size)

    def __iter__(self) -> Generator[Batch, None, None]:
        first = next(self._epochs) * len(self._shard)
        end = first + len(self._shard)
        starts = range(first, end, self._size)
        return self._prefetched((start, min(start + self._size, end)) for start in starts)

    def _prefetched(self, spans: Iterable[tuple[int, int]]) -> Generator[Batch, None, None]:
        pending, counts, remaining = Prefetcher(self._fetch), self.statistics, iter(spans)

        def fill(depth: int) -> None:
            for span in itertools.islice(remaining, max(depth - len(pending), 0)):
                pending.add(span)

        try:
            fill(1)
            while pending:
                asked = time.perf_counter()
                batch = pending.take()
                counts.wait_seconds += time.perf_counter() - asked
                if not counts.batches:
                    counts.first_wait_seconds = counts.wait_seconds
                counts.batches += 1
                fill(self._depth(batch))
                yield batch
        finally:
            pending.close()

    def _depth(self, batch: Batch) -> int:
        rows, labels = batch
        parts = *(rows.values() if isinstance(rows, dict) else [rows]), labels
        nbytes = sum(part.nbytes for part in parts if part is not None)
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


def numbered_batches(data: Batches, numbers: Iterable[int]) -> Generator[Batch, None, None]:
    """For training: whole batches by their numbers, which wrap around the end as Caffe's do."""
    if not len(data._shard):
        raise DataError(f"the data set has {data._shard.rows} rows, which leaves a rank none")
    return data._prefetched((at * data._size, (at + 1) * data._size) for at in numbers)


def batches(
    source: Any,
    size: int = 64,
    *,
    prefetch_mb: float = 300,
    mean: Mean = None,
    std: ArrayLike | None = None,
    scale: float = 1,
    crop: int | None = None,
    random_crop: bool = False,
    mirror: bool = False,
    resize: Size | None = None,
    filter: Filter = "pillow",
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
        (filter in get_args(Filter), f"filter is pillow or opencv, not {filter!r}"),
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
    decoder = Decoder(channels, size_from(resize), filter)
    if isinstance(source, Text):
        source = Streams.of(source, size * ranks)
    opened = open_source(source, decoder)
    shard = RankShard(len(opened), shuffle, seed, rank, ranks)
    transform = Transform(
        mean_from(mean),
        scale,
        crop,
        random_crop,
        mirror,
        std_from(std),
        centres_to_even=isinstance(decoder.resize, int),
    )
    if isinstance(opened, Images) and _is_fraction(transform.mean) and _is_fraction(transform.std):
        warnings.warn(
            "mean and std seem meant for pixels from 0 to 1, and images come from 0 to 255. "
            "Multiply both by 255.",
            stacklevel=2,
        )
    return Batches(opened, size, shard, transform, prefetch_mb * 1e6)


def size_from(resize: Any) -> Size | None:
    if resize is None:
        return None
    if _is_whole(resize, 1):
        return int(resize)
    if np.shape(resize) == (2,) and all(_is_whole(side, 1) for side in resize):
        return int(resize[0]), int(resize[1])
    raise UsageError(f"resize is the shorter side, or a height and a width, not {resize!r}")


def _is_whole(number: Any, least: int) -> bool:
    return isinstance(number, Integral) and int(number) >= least


def _is_fraction(values: Array | None) -> bool:
    return values is not None and bool(np.all((values > 0) & (values < 1)))


@lru_cache(maxsize=4)
def _order(rows: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(rows)
