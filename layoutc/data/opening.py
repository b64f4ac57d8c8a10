"""Telling what kind of data set a user means."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from layoutc.data.arrays import Rows, mapped
from layoutc.data.database import Database
from layoutc.data.images import SUFFIXES, Channels, Decoder, Images, in_folder, in_list
from layoutc.data.source import Labelled, Source
from layoutc.errors import DataError, UsageError

_LISTS = {".txt", ".lst"}


def open_source(
    source: Any, channels: Channels | None = None, resize: tuple[int, int] | None = None
) -> Source:
    match source:
        case Source():
            return source
        case tuple((rows, labels)):
            return _labelled(open_source(rows, channels, resize), labels)
        case str() | os.PathLike() if not is_array_file(Path(source)):
            return _images_at(Path(source), channels, resize)
        case list([str() | os.PathLike(), *_]):
            files = [(Path(path), None) for path in source]
            return Images(files, Decoder(channels or "rgb", resize))
    if channels or resize:
        raise UsageError("channels and resize apply to images that are decoded, and not to arrays")
    return _rows(source)


def is_array_file(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in {".mdb", *_LISTS, *SUFFIXES}


def _rows(source: Any) -> Rows:
    if isinstance(source, str | os.PathLike):
        return Rows(mapped(Path(source)), str(source))
    if isinstance(source, tuple | Mapping) or not hasattr(source, "__getitem__"):
        raise UsageError(
            "a source is an array, a path, a list of images, or a pair of rows and labels, "
            f"not this {type(source).__name__}"
        )
    return Rows(source)


def _labelled(rows: Source, labels: Any) -> Labelled:
    if isinstance(labels, str | os.PathLike) and not is_array_file(Path(labels)):
        raise UsageError(
            f"a tuple is rows and labels, and {labels} is no array. Images go in a list."
        )
    if len(rows) != len(own := _rows(labels)):
        raise UsageError(f"there are {len(rows)} rows, and {len(own)} labels")
    return Labelled(rows, own)


def _images_at(path: Path, channels: Channels | None, resize: tuple[int, int] | None) -> Source:
    for_files = Decoder(channels or "rgb", resize)
    if not path.exists():
        raise UsageError(f"cannot read {path}: there is no such file. Check the path.")
    if (database := path if path.suffix == ".mdb" else path / "data.mdb").is_file():
        return Database(database, Decoder(channels, resize))
    if (path / "CURRENT").is_file():
        raise DataError(f"{path} is a LevelDB database. Convert it to LMDB.")
    if path.is_dir():
        return Images(in_folder(path), for_files)
    is_list = path.suffix.lower() in _LISTS
    return Images(in_list(path, path.parent) if is_list else [(path, None)], for_files)
