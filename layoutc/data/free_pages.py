"""LMDB's list of free pages, read without mapping the file, which may be cut short."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

_MAGIC = 0xBEEFC0DE
_BRANCH_PAGE, _LEAF_PAGE, _OVERFLOW_NODE = 1, 2, 1
_STAMP = struct.Struct("=II")  # magic, version
_META = struct.Struct("=24xI36xQ48xQQ")  # the fields of _MetaPage
_HEADER_END = struct.Struct("=HH2x")  # flags, end of the nodes' offsets
_NODE = struct.Struct("=IHH")  # size of the value, flags, size of the key
_PAGE_NUMBER = struct.Struct("=Q")


@dataclass(frozen=True)
class _PageFormat:
    """What differs between versions of LMDB's 64-bit file."""

    version: int
    header_size: int
    offsets_from: int  # where in a page the offsets of its nodes count from


_FORMATS = (
    _PageFormat(version=1, header_size=16, offsets_from=0),  # LMDB 0.9
    _PageFormat(version=3, header_size=24, offsets_from=24),  # LMDB 1.0
)


@dataclass(frozen=True)
class _MetaPage:
    """One of the file's first two pages, which transactions write in turn."""

    page_size: int
    free_root: int
    last_page: int
    transaction: int


class _UnreadableFreeListError(Exception):
    """The free list is cut short or damaged."""


def lacks_only_free_pages(file: Path) -> bool:
    """Whether the free list names every page that lies beyond the end of the file."""
    with file.open("rb") as stream:
        if (page_format := _format_of(stream)) is None:
            return False
        try:
            return _FreeList(stream, page_format).names_all_missing_pages()
        except (_UnreadableFreeListError, struct.error):
            return False


def starts_as_lmdb(file: Path) -> bool:
    """Whether the file can be read, and has the stamp of a known format."""
    try:
        with file.open("rb") as stream:
            return _format_of(stream) is not None
    except OSError:
        return False


def _format_of(stream: BinaryIO) -> _PageFormat | None:
    for candidate in _FORMATS:
        stream.seek(candidate.header_size)
        if stream.read(_STAMP.size) == _STAMP.pack(_MAGIC, candidate.version):
            return candidate
    return None


class _FreeList:
    """A B-tree, in which each value is a count and then that many numbers of free pages."""

    def __init__(self, stream: BinaryIO, page_format: _PageFormat) -> None:
        self._stream, self._format = stream, page_format
        self._file_size = os.fstat(stream.fileno()).st_size
        first = self._meta(0)
        self._page_size = first.page_size
        if self._page_size < page_format.header_size + _META.size:
            raise _UnreadableFreeListError
        self._latest = max(first, self._meta(self._page_size), key=lambda meta: meta.transaction)

    def names_all_missing_pages(self) -> bool:
        start, stop = self._file_size // self._page_size, self._latest.last_page + 1
        if start >= stop:
            return True
        named: set[int] = set()
        for pages in self._lists():
            named.update(pages[(pages >= start) & (pages < stop)].tolist())
        return len(named) == stop - start

    def _meta(self, start: int) -> _MetaPage:
        return _MetaPage(*_META.unpack(self._read(start + self._format.header_size, _META.size)))

    def _lists(self) -> Iterator[NDArray[np.uint64]]:
        waiting, seen = [self._latest.free_root], set()
        while waiting:
            number = waiting.pop()
            if number in seen:  # a damaged tree could lead in a circle
                raise _UnreadableFreeListError
            seen.add(number)
            page = self._page(number)
            flags, nodes = self._flags_and_nodes(page)
            if flags & _BRANCH_PAGE:
                waiting.extend(self._child(page, node) for node in nodes)
            elif flags & _LEAF_PAGE:
                yield from (self._list(page, node) for node in nodes)
            else:
                raise _UnreadableFreeListError

    def _flags_and_nodes(self, page: bytes) -> tuple[int, list[int]]:
        start, base = self._format.header_size, self._format.offsets_from
        flags, end = _HEADER_END.unpack_from(page, start - _HEADER_END.size)
        offsets = struct.iter_unpack("=H", page[start : base + end])
        return flags, [base + offset for (offset,) in offsets]

    @staticmethod
    def _child(page: bytes, node: int) -> int:
        """A branch's node has the number of a page in place of a size and flags."""
        low, high, _ = _NODE.unpack_from(page, node)
        return int(high << 32 | low)

    def _list(self, page: bytes, node: int) -> NDArray[np.uint64]:
        size, flags, key_size = _NODE.unpack_from(page, node)
        start = node + _NODE.size + key_size
        if flags & _OVERFLOW_NODE:
            (first,) = _PAGE_NUMBER.unpack_from(page, start)
            value = self._read(first * self._page_size + self._format.header_size, size)
        else:
            value = page[start : start + size]
        # The value may have room for more pages than it names.
        (count,) = _PAGE_NUMBER.unpack_from(value)
        if count >= len(value) // _PAGE_NUMBER.size:
            raise _UnreadableFreeListError
        return np.frombuffer(value, np.uint64, count, _PAGE_NUMBER.size)

    def _page(self, number: int) -> bytes:
        return self._read(number * self._page_size, self._page_size)

    def _read(self, start: int, size: int) -> bytes:
        if start + size > self._file_size:
            raise _UnreadableFreeListError
        self._stream.seek(start)
        return self._stream.read(size)
