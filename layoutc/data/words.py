"""Running text, as rows of words and the words that follow them."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import numpy as np

from layoutc.data.source import Batch, Source
from layoutc.data.text import each_line
from layoutc.data.transform import Array, Transform
from layoutc.errors import DataError, UsageError

UNKNOWN, END_OF_LINE = "<unk>", "</s>"

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Text:
    """UTF-8 files of words with spaces between, as a source for `batches`. See docs/data.md.

    `vocabulary` lists the words by their numbers. It is given, or else is all the text's words or
    so many of them, the most frequent first. A row has `steps` words.
    """

    def __init__(
        self, paths: Paths, *, steps: int, vocabulary: int | Sequence[str] | None = None
    ) -> None:
        if not isinstance(steps, Integral) or steps < 1:
            raise UsageError(f"steps must be a whole number from 1, not {steps!r}")
        files = [Path(x) for x in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        if vocabulary is None or isinstance(vocabulary, Integral):
            vocabulary = _most_frequent(Counter(_words_in(files)), vocabulary)
        self.vocabulary: list[str] = list(vocabulary) if isinstance(vocabulary, Sequence) else []
        numbers = {word: number for number, word in enumerate(self.vocabulary)}
        if UNKNOWN not in numbers or len(numbers) < len(self.vocabulary):
            raise UsageError(f"a vocabulary is a size, or a list of distinct words with {UNKNOWN}")
        self._steps: int = steps
        unknown = itertools.repeat(numbers[UNKNOWN])
        self._words: Array = np.fromiter(map(numbers.get, _words_in(files), unknown), np.int32)

    def __len__(self) -> int:
        return len(self._words)


@dataclass(frozen=True)
class Streams(Source):
    """A text cut into `count` equal stretches. Row i + `count` goes on where row i ended."""

    words: Array
    steps: int
    count: int

    @classmethod
    def of(cls, text: Text, count: int) -> "Streams":
        if not len(streams := cls(text._words, text._steps, count)):
            raise DataError(
                f"the text has {len(text):,} words, and {count} rows of {text._steps} need more"
            )
        return streams

    def __len__(self) -> int:
        return max(len(self.words) - 1, 0) // (self.steps * self.count) * self.count

    def fetch(self, indices: Array, transform: Transform, draws: Array) -> Batch:
        if not transform.is_identity:
            raise UsageError("a text takes none of the options for images")
        batch, stream = np.divmod(indices, self.count)
        starts = (stream * (len(self) // self.count) + batch) * self.steps
        rows = self.words[starts[:, None] + np.arange(self.steps + 1)]
        return rows[:, :-1].astype(np.int64), rows[:, 1:].astype(np.int64)


def _words_in(files: Sequence[Path]) -> Iterator[str]:
    for line in itertools.chain.from_iterable(map(each_line, files)):
        if words := line.split():
            yield from (*words, END_OF_LINE)


def _most_frequent(counts: Counter[str], size: Integral | None) -> list[str]:
    """The unknown word stands for all that are left out, and has its place by their count."""
    if size is not None and int(size) < 2:
        raise UsageError(f"a vocabulary has at least 2 words, not {size}")
    total = counts.total()
    del counts[UNKNOWN]
    kept = Counter(dict(counts.most_common(None if size is None else int(size) - 1)))
    kept[UNKNOWN] = total - kept.total()
    return [word for word, _ in kept.most_common()]
