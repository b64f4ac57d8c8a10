"""The best classes of each sample, and what they are called."""

import csv
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from layoutc.data.text import numbered_lines
from layoutc.data.transform import Array
from layoutc.errors import DataError, UsageError
from layoutc.runtime.tensors import Tensor, has_range

_NUMBERED = re.compile(r"(\d+)\s*[\s,;:]\s*(.+)")


class TopClasses:
    """The `count` best classes of each of `rows` samples, by the one output that holds scores."""

    def __init__(
        self, outputs: Mapping[str, Tensor], rows: int, count: int, labels: Path | None
    ) -> None:
        scores = [name for name, tensor in outputs.items() if _holds_scores(tensor, rows)]
        if len(scores) != 1:
            listed = ", ".join(f"{name!r} ({tensor})" for name, tensor in outputs.items())
            raise UsageError(
                f"--top needs exactly one output with a score for each class, and the model has "
                f"{listed}. Choose one with `layoutc compile --outputs`."
            )
        self._output, self._count = scores[0], count
        tensor = outputs[self._output]
        self._axis, self._classes = tensor.batch_axis or 0, math.prod(tensor.shape) // rows
        self._names = class_names(labels, self._classes) if labels else range(self._classes)

    def lines(self, outputs: Mapping[str, Array]) -> Iterator[str]:
        """One for each sample. Of equal scores the lower class is first, and NaN is before all."""
        samples = np.moveaxis(outputs[self._output], self._axis, 0).reshape(-1, self._classes)
        for scores in samples.astype(np.float64):
            best = np.lexsort((-scores, ~np.isnan(scores)))[: self._count]
            yield "\t".join(f"{self._names[at]} ({scores[at]:.4g})" for at in best.tolist())


def class_names(path: Path, classes: int) -> list[str]:
    """One on each line. If the lines start with the numbers of all classes, those set the order."""
    lines = [line for _, line in numbered_lines(path)]
    if len(lines) != classes:  # only then, since a class may be called #
        lines = [line for line in lines if not line.startswith("#")]
    if len(lines) != classes:
        raise DataError(
            f"{path} names {len(lines)} classes, and the model scores {classes}. "
            "Write one name on each line, and put # before any heading."
        )
    numbered = {int(x[1]): x[2] for x in map(_NUMBERED.fullmatch, lines) if x}
    if sorted(numbered) == list(range(classes)):
        lines = [numbered[at] for at in range(classes)]
    return [_unquoted(line).replace("\t", " ") for line in lines]


def _unquoted(name: str) -> str:
    """Names hold commas, as ImageNet's do, and then a spreadsheet quotes them."""
    return next(csv.reader([name]))[0] if re.fullmatch(r'"([^"]|"")+"', name) else name


def _holds_scores(tensor: Tensor, rows: int) -> bool:
    shape = list(tensor.shape)
    if not shape or shape.pop(tensor.batch_axis or 0) != rows:
        return False
    if has_range(tensor, but=tensor.batch_axis):
        return False
    return sum(extent != 1 for extent in shape) == 1 and 0 not in shape
