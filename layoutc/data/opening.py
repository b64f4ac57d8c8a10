"""Telling what kind of data set a user means."""

import os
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
    for_files = Decoder(channels or "rgb", resize)
    match source:
        case Source():
            return source
        case tuple((rows, labels)):
            pair = Labelled(open_source(rows, channels, resize), open_source(labels))
            if len(pair.rows) != len(pair.labels):
                raise UsageError(f"there are {len(pair.rows)} rows, and {len(pair.labels)} labels")
            return pair
        case str() | os.PathLike():
            return _at(Path(source), for_files, Decoder(channels, resize))
        case list([str() | os.PathLike(), *_]):
            return Images([(Path(path), None) for path in source], for_files)
    if isinstance(source, tuple | dict) or not hasattr(source, "__getitem__"):
        raise UsageError(
            "a source is an array, a path, a list of images, or a pair of rows and labels, "
            f"not this {type(source).__name__}"
        )
    return Rows(source)


def is_array_file(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in {".mdb", *_LISTS, *SUFFIXES}


def _at(path: Path, for_files: Decoder, for_records: Decoder) -> Source:
    if is_array_file(path):
        return Rows(mapped(path), str(path))
    if not path.exists():
        raise UsageError(f"cannot read {path}: there is no such file. Check the path.")
    if (database := path if path.suffix == ".mdb" else path / "data.mdb").is_file():
        return Database(database, for_records)
    if (path / "CURRENT").is_file():
        raise DataError(f"{path} is a LevelDB database. Convert it to LMDB.")
    if path.is_dir():
        return Images(in_folder(path), for_files)
    is_list = path.suffix.lower() in _LISTS
    return Images(in_list(path, path.parent) if is_list else [(path, None)], for_files)
