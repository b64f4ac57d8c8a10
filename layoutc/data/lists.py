"""Lists of images, as Caffe takes them and as people and spreadsheets write them.

Paths may hold any delimiter, and Caffe's form does not quote them. So each line is split in
several ways, and the first way in which a field names an image is taken.
"""

import csv
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

from layoutc.data.images import SUFFIXES, ImageFile
from layoutc.data.text import numbered_lines
from layoutc.errors import DataError

LIST_SUFFIXES = {".csv", ".lst", ".tsv", ".txt"}

_DELIMITERS = "\t;,| "
_LABEL_HEADINGS = {"label", "class", "target"}
_NUMBER = r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d\d?)?"
_CAFFE_LINE = re.compile(rf"(.*\S)\s+({_NUMBER})")
_SPECIAL = re.compile(r"""[\t;,|"'#\\]""")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class _Entry:
    """A line that names an image, split into its fields."""

    fields: list[str]
    delimiter: str
    column: int  # of the image
    path: Path


def in_list(listing: Path, root: Path) -> list[ImageFile]:
    """Paths are relative to `root`. Either every image has a label, or none has."""
    files: list[ImageFile] = []
    headings: list[str] = []
    for number, line in numbered_lines(listing):
        try:
            if entry := _entry(line, root):
                label = _label(entry, headings)
                if files and (label is None) != (files[0][1] is None):
                    bare = entry.path if label is None else files[0][0]
                    raise ValueError(f"the list gives labels, but none for {bare.name}")
                if not files and headings and label is None and not entry.path.suffix:
                    raise ValueError(f"{headings[-1]!r}, above it, is no file. Put # before it.")
                files.append((entry.path, label))
            elif not _is_comment_or_empty(line):
                if files or not _may_be_heading(line):
                    raise ValueError(f"{line!r} names no image. If it is a note, put # before it.")
                headings.append(line)
        except (ValueError, csv.Error) as error:
            raise DataError(f"{listing}:{number}: {error}") from None
    if headings and not files:
        raise DataError(f"{listing} names no image. Its paths are relative to {root.absolute()}.")
    return files


def _entry(line: str, root: Path) -> _Entry | None:
    labelled = _CAFFE_LINE.fullmatch(line)
    fields = list(labelled.groups()) if labelled else [line]
    is_plain = _has_image_suffix(fields[0]) and not _SPECIAL.search(fields[0])
    if is_plain or _is_file(root, fields[0]):
        return _Entry(fields, " ", 0, root / fields[0])
    for delimiter, fields in _splits(line.partition(" # ")[0].rstrip()):
        for column, name in enumerate(fields):
            # A line that starts with # is a comment, unless a file is really so named.
            is_image = _has_image_suffix(name) and not line.startswith(("#", '"#'))
            if is_image or (not column and _is_file(root, name.replace("\\", "/"))):
                return _Entry(fields, delimiter, column, _path(root, name))
    return None


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    for delimiter in _DELIMITERS.strip(" "):
        if delimiter in line:
            yield delimiter, _fields(line, delimiter)
    if not line.startswith(("'", '"')):  # then spaces are part of the path, but for the last
        labelled = _CAFFE_LINE.fullmatch(line)
        yield " ", list(labelled.groups()) if labelled else [line]
    yield " ", _fields(line, " ")


def _fields(line: str, delimiter: str) -> list[str]:
    quote = "'" if line.startswith("'") else '"'
    (fields,) = csv.reader([line], delimiter=delimiter, quotechar=quote, skipinitialspace=True)
    return [field.strip() for field in fields]


def _path(root: Path, name: str) -> Path:
    if "\\" in name and _is_file(root, name):
        return root / name
    if re.match(r"[A-Za-z]:[\\/]|\\\\", name):
        raise ValueError(f"{name} is a place on Windows. Write it relative to {root.absolute()}.")
    return root / name.replace("\\", "/")


def _label(entry: _Entry, headings: list[str]) -> int | None:
    others = {at: x for at, x in enumerate(entry.fields) if x and at != entry.column}
    if not others:
        return None
    header = _fields(headings[-1].lower(), entry.delimiter) if headings else []
    named = [at for at, heading in enumerate(header) if heading in _LABEL_HEADINGS]
    if len(named) == 1 and len(header) == len(entry.fields):
        return _whole_number(others[named[0]]) if named[0] in others else None
    # A number before the path may as well count the rows.
    if list(others) != [entry.column + 1]:
        raise ValueError(
            f"the label could be {' or '.join(map(repr, others.values()))}, or be missing. "
            'Write a path and then a label, or head the column of labels "label".'
        )
    return _whole_number(others[entry.column + 1])


@lru_cache(maxsize=4096)
def _whole_number(text: str) -> int:
    if _THOUSANDS.fullmatch(text):
        raise ValueError(f"the label {text} may be in thousands or not. Write only its digits.")
    if re.fullmatch(_NUMBER, text):
        number = Decimal(text.replace(",", "."))
        if number == int(number) and abs(number) < 2**63:
            return int(number)
    raise ValueError(f"the label {text!r} is not a whole number. Give the number of the class.")


def _is_comment_or_empty(line: str) -> bool:
    return line.startswith(("#", '"#')) or not line.strip(f'{_DELIMITERS}"')


def _may_be_heading(line: str) -> bool:
    """Not if it could be an image whose name is mistyped: that would be dropped in silence."""
    has_suffix = re.search(r"\w\.[A-Za-z]\w*", line)
    has_label = re.search(rf"[{_DELIMITERS}]\"?{_NUMBER}$", line.rstrip(f'{_DELIMITERS}"'))
    return not (has_suffix or has_label)


def _has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def _is_file(root: Path, name: str) -> bool:
    """Path.is_file is slower, over a million lines, and raises if the name is long."""
    return os.path.isfile(os.path.join(root, name))  # noqa: PTH113, PTH118
