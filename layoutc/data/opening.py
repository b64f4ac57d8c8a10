"""Telling what kind of data set a user means."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from layoutc.data.arrays import Rows, mapped
from layoutc.data.database import Database
from layoutc.data.decoding import Decoder
from layoutc.data.images import SUFFIXES, Images, in_folder
from layoutc.data.lists import LIST_SUFFIXES, in_list
from layoutc.data.source import ByInput, Labelled, Source
from layoutc.errors import DataError, UsageError

_AS_STORED = Decoder()


def open_source(source: Any, decoder: Decoder = _AS_STORED) -> Source:
    match source:
        case Source():
            return source
        case dict() if source:
            return _by_input(source, decoder)
        case tuple((rows, labels)):
            return _labelled(open_source(rows, decoder), labels)
        case str() | os.PathLike() if not is_array_file(Path(source)):
            return _images_at(Path(source), decoder)
        case list([str() | os.PathLike(), *_]):
            files = [(Path(path), None) for path in source]
            return Images(files, _for_files(decoder))
    if decoder != _AS_STORED:
        raise UsageError("channels, resize and filter apply to decoded images, and not to arrays")
    return _rows(source)


def is_array_file(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in {".mdb", *LIST_SUFFIXES, *SUFFIXES}


def _rows(source: Any) -> Rows:
    if isinstance(source, str | os.PathLike):
        return Rows(mapped(Path(source)), str(source))
    if isinstance(source, tuple | Mapping) or not hasattr(source, "__getitem__"):
        raise UsageError(
            "a source is an array, a path, a list of images, or a pair of rows and labels, "
            f"not this {type(source).__name__}"
        )
    return Rows(source)


def _by_input(given: Mapping[str, Any], decoder: Decoder) -> ByInput:
    sources = {
        name: open_source(source, _AS_STORED if at else decoder)
        for at, (name, source) in enumerate(given.items())
    }
    if len(set((lengths := {name: len(x) for name, x in sources.items()}).values())) > 1:
        raise UsageError(f"the inputs differ in their numbers of rows: {lengths}")
    return ByInput(sources)


def _labelled(rows: Source, labels: Any) -> Labelled:
    if isinstance(labels, str | os.PathLike) and not is_array_file(Path(labels)):
        raise UsageError(
            f"a tuple is rows and labels, and {labels} is no array. Images go in a list."
        )
    if len(rows) != len(own := _rows(labels)):
        raise UsageError(f"there are {len(rows)} rows, and {len(own)} labels")
    return Labelled(rows, own)


def _for_files(decoder: Decoder) -> Decoder:
    return replace(decoder, channels=decoder.channels or "rgb")


def _images_at(path: Path, decoder: Decoder) -> Source:
    for_files = _for_files(decoder)
    if not path.exists():
        raise UsageError(f"cannot read {path}: there is no such file. Check the path.")
    if (database := path if path.suffix == ".mdb" else path / "data.mdb").is_file():
        return Database(database, decoder)
    if (path / "CURRENT").is_file():
        raise DataError(f"{path} is a LevelDB database. Convert it to LMDB.")
    if path.is_dir():
        return Images(in_folder(path), for_files)
    is_list = path.suffix.lower() in LIST_SUFFIXES
    return Images(in_list(path, path.parent) if is_list else [(path, None)], for_files)
