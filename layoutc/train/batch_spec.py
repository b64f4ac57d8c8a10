"""Checking a caller's rows and labels, before a step can change any weight."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from layoutc.building.trainable import DATA
from layoutc.errors import DataError, UsageError
from layoutc.ir import Arg, Array, Graph, TensorType, Value, call
from layoutc.ops import CheckIndex, Dimshuffle, Elementwise, Reshape
from layoutc.train.engine import Arrays
from layoutc.train.objective import LABELS

Rows = ArrayLike | Mapping[str, ArrayLike]
_TO_INDEX = Elementwise(call("i64", Arg(0)))


@dataclass(frozen=True)
class BatchSpec:
    """The types of one batch's inputs and labels. `classes` is 0 where labels are not classes.

    `table_rows` has those inputs that index a table, with the rows of the smallest.
    """

    names: Sequence[str]
    inputs: Mapping[str, TensorType]
    table_rows: Mapping[str, int]
    labels: TensorType
    classes: int
    ignored: int | None

    @classmethod
    def of(
        cls, graph: Graph, names: Sequence[str], classes: int, ignored: int | None
    ) -> "BatchSpec":
        """The graph lacks those of the `names` that nothing reads."""
        inputs = {name: graph.inputs[DATA + name] for name in names if DATA + name in graph.inputs}
        extents = {name: list(_indexed_extents(graph, x)) for name, x in inputs.items()}
        table_rows = {name: min(own) for name, own in extents.items() if own}
        types = {name: value.type for name, value in inputs.items()}
        return cls(names, types, table_rows, graph.inputs[LABELS].type, classes, ignored)

    def checked(self, x: Rows, y: ArrayLike | None) -> dict[str, Array]:
        """Any number of rows, by the graph's names."""
        if y is None:
            raise UsageError("the batches have no labels. Give a pair of rows and labels.")
        given = x if isinstance(x, Mapping) else {self.names[0]: x}
        if given.keys() != set(self.names):
            raise UsageError(f"x must be a dict with an array for each of {list(self.names)}")
        titles = {name: f"x[{name!r}]" if isinstance(x, Mapping) else "x" for name in given}
        inputs = {k: _rows_of(titles[k], given[k], type) for k, type in self.inputs.items()}
        labels = _rows_of("y", y, self.labels)
        for name, rows in inputs.items():
            if len(rows) != len(labels):
                raise UsageError(f"{titles[name]} has {len(rows)} rows, and y has {len(labels)}")
        for name, count in self.table_rows.items():
            if (wrong := inputs[name][(inputs[name] < -count) | (inputs[name] >= count)]).size:
                raise DataError(f"{titles[name]} holds {wrong[0]}, and its table has {count} rows")
        if self.classes:
            is_class = (labels >= 0) & (labels < self.classes) & (labels % 1 == 0)
            if (wrong := labels[~is_class & (labels != self.ignored)]).size:
                raise DataError(
                    f"label {wrong.min():g} is not a whole number from 0 to {self.classes - 1}"
                )
        return {DATA + name: rows for name, rows in inputs.items()} | {LABELS: labels}

    def batches(self, arrays: Arrays) -> Iterator[tuple[Arrays, int]]:
        """Each batch, and how many of its rows are real: a short one repeats its last."""
        size, rows = self.labels.shape[0], len(arrays[LABELS])
        for start in range(0, rows, size):
            count = min(size, rows - start)
            padded = np.minimum(start + np.arange(size), rows - 1)
            taken = slice(start, start + size) if count == size else padded
            yield {name: array[taken] for name, array in arrays.items()}, count


def _indexed_extents(graph: Graph, indices: Value) -> Iterator[int]:
    for reader in graph.readers[indices]:
        if isinstance(reader.op, CheckIndex):
            yield reader.op.extent
        elif isinstance(reader.op, Reshape | Dimshuffle) or (
            reader.op == _TO_INDEX and not indices.type.dtype.is_float
        ):
            yield from _indexed_extents(graph, reader.output)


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
