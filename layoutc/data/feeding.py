"""A library's inputs from files, batch by batch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from layoutc.data.arrays import Rows, is_channels_last, mapped
from layoutc.data.batches import Batches, batches, size_from
from layoutc.data.decoding import Decoder
from layoutc.data.images import SUFFIXES
from layoutc.data.opening import is_array_file, open_source
from layoutc.data.source import Records, Source
from layoutc.data.transform import Array
from layoutc.errors import DataError, UsageError
from layoutc.runtime.signature import Signature
from layoutc.runtime.tensors import Tensor, has_range, resized


@dataclass(frozen=True)
class _Stream:
    """One input's batches, in the dtype and the order of axes that the model takes."""

    batches: Batches
    tensor: Tensor
    has_images: bool

    def __iter__(self) -> Iterator[Array]:
        for rows, _ in self.batches:
            rows = self._as_images(rows) if self.has_images else rows
            rows = rows.astype(self.tensor.dtype, copy=False) if self._converts(rows) else rows
            yield np.moveaxis(rows, 0, self.tensor.batch_axis or 0)

    def _converts(self, rows: Array) -> bool:
        return self.tensor.dtype.kind == "f" and rows.dtype.kind in "fiu"

    def _as_images(self, rows: Array) -> Array:
        is_lone = _is_one_image(self.tensor)
        shape = (1,) * is_lone + self.tensor.shape
        if len(shape) == 3 and rows.shape[1] == 1:
            rows = rows[:, 0]
        rows = np.moveaxis(rows, 1, -1) if is_channels_last(shape) else rows
        rows = rows[0] if is_lone else rows
        # A library with ranges checks shapes itself.
        if not has_range(self.tensor) and rows.shape[1:] != self.tensor.shape[1:]:
            raise UsageError(
                f"the images have shape {rows.shape[1:]}, and the model takes "
                f"{self.tensor.shape[1:]}. See --resize, --crop and --channels."
            )
        converted = rows.astype(self.tensor.dtype, copy=False)
        if converted.dtype.kind != "f" and not np.array_equal(converted, rows):
            raise UsageError(f"the model takes {converted.dtype}, which cannot hold these images")
        return converted


class InputFiles:
    """The files that hold a model's inputs, read in step. Inputs without a batch come whole.

    `options` are those of `batches`, for the first input. Images go `one_by_one` if each keeps its
    own size, or if a library with run-time sizes cannot take a batch in pieces.
    """

    def __init__(
        self,
        signature: Signature,
        files: Mapping[str, Path],
        size: int,
        budget: float,
        **options: Any,
    ) -> None:
        signature.require_names(files)
        self._whole: dict[str, Array] = {}
        self._streams: dict[str, _Stream] = {}
        self._sources: dict[str, Source] = {}
        counts = {}
        self._signature, self.one_by_one = signature, _go_one_by_one(signature, files, options)
        for at, (name, tensor) in enumerate(signature.inputs.items()):
            path = files[name]
            own = {key: value for key, value in options.items() if value is not None and not at}
            if tensor.batch_axis is None and is_array_file(path) and not own:
                self._whole[name] = mapped(path)
                continue
            source = self._sources[name] = _opened(name, path, tensor, own)
            is_streamed = tensor.batch_axis is not None
            if self.one_by_one and isinstance(source, Records):
                source.is_ragged = has_range(tensor)
                is_streamed |= bool(signature.why_fixed)
            rows = len(source) if not is_streamed else 1 if self.one_by_one else size
            fetched = batches(source, rows, prefetch_mb=budget / len(files), **own)
            stream = _Stream(fetched, tensor, has_images=not is_array_file(path))
            if is_streamed:
                self._streams[name], counts[name] = stream, len(source)
            elif tensor.shape and tensor.min_shape[0] <= rows <= tensor.max_shape[0]:
                (self._whole[name],) = stream
            else:
                reason = signature.why_fixed or "all samples share it"
                raise UsageError(f"{path} has {rows} rows, but {name!r} is {tensor}, as {reason}")
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
            raise UsageError(f"the inputs differ in their number of rows: {listed}")
        self._is_one_file = all(files[name].suffix.lower() in SUFFIXES for name in counts)
        self.rows = next(iter(counts.values()), signature.batch)

    @property
    def outputs(self) -> dict[str, Tensor]:
        """For all the rows. Runs of one image each join where their results start with a 1."""
        if not (self.one_by_one and self._signature.why_fixed):
            return self._signature.at_batch(self.rows).outputs
        first = next(iter(self._streams.values())).tensor
        outputs = {
            name: replace(x, batch_axis=0) if _starts_with_one(x, first) else x
            for name, x in self._signature.outputs.items()
        }
        return resized(outputs, 1, self.rows)

    @property
    def apart(self) -> list[str]:
        """The outputs whose results may differ in shape from image to image, or have no batch."""
        if not self.one_by_one or self._is_one_file:
            return []
        is_fixed = bool(self._signature.why_fixed)
        return [
            name
            for name, x in self.outputs.items()
            if has_range(x, but=x.batch_axis) or (is_fixed and x.batch_axis is None)
        ]

    def name_of(self, row: int) -> str:
        """By the first input that has a batch. If the batch is fixed, by one with as many rows."""
        for name in (*self._streams, *self._sources):
            if len(self._sources[name]) == self.rows:
                return self._sources[name].name_of(row)
        return f"row {row}"

    def __len__(self) -> int:
        return next((len(stream.batches) for stream in self._streams.values()), 1)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for arrays in zip(*self._streams.values(), strict=True) if self._streams else [()]:
            yield self._whole | dict(zip(self._streams, arrays, strict=True))


def _is_one_image(tensor: Tensor) -> bool:
    """Whether it has three channels and no axis for a batch, as torchvision's detectors take."""
    ends = tensor.min_shape[::2], tensor.max_shape[::2]
    has_channels = (3, 3) in zip(*ends, strict=True)
    return (
        len(tensor.shape) == 3 and tensor.batch_axis is None and has_channels and has_range(tensor)
    )


def _starts_with_one(output: Tensor, input: Tensor) -> bool:
    """In a run of one image: its first size is always 1, or is the input's batch."""
    own, batch = (x._range.formulas[:1] if x._range else () for x in (output, input))
    return own == ("1",) or (own == batch and output.shape[:1] == (1,))


def _go_one_by_one(
    signature: Signature, files: Mapping[str, Path], options: Mapping[str, Any]
) -> bool:
    images = [x for name, x in signature.inputs.items() if not is_array_file(files[name])]
    if signature.why_fixed:
        is_sized = any(map(has_range, (*signature.inputs.values(), *signature.outputs.values())))
        return is_sized and any(_is_one_image(x) or x.min_shape[:1] == (1,) for x in images)
    if options.get("crop") or isinstance(options.get("resize"), tuple):
        first = next(iter(signature.inputs.values()))
        images = [x for x in images if x is not first]
    return any(has_range(x) and x.batch_axis is not None for x in images)


def _opened(name: str, path: Path, tensor: Tensor, options: Mapping[str, Any]) -> Source:
    if is_array_file(path):
        if options.keys() & {"channels", "resize", "filter"}:
            raise UsageError(
                f"--channels, --resize and --filter apply to images, and {path} is an array"
            )
        if (array := mapped(path)).ndim != len(tensor.shape):
            given = Tensor(array.shape, array.dtype)
            raise UsageError(f"input {name!r} must be like {tensor}, and {path} is {given}")
        source: Source = Rows(np.moveaxis(array, tensor.batch_axis or 0, 0), str(path))
    else:
        shape = (1,) * _is_one_image(tensor) + tensor.shape
        planes = shape[-1:] if is_channels_last(shape) else shape[1:-2]
        channels = options.get("channels", "gray" if planes in ((), (1,)) else None)
        resize, filter = size_from(options.get("resize")), options.get("filter", "pillow")
        source = open_source(path, Decoder(channels, resize, filter))
    if not len(source):
        raise DataError(f"{path} has no rows")
    return source
