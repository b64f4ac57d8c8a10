"""Caffe's LMDB data sets."""

import ctypes
import io
import math
import mmap
import threading
import weakref
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from layoutc.data.decoding import Decoder
from layoutc.data.free_pages import lacks_only_free_pages, starts_as_lmdb
from layoutc.data.messages import Datum
from layoutc.data.source import Record, Records
from layoutc.data.transform import Array
from layoutc.errors import DataError
from layoutc.optional import needing

_LONGEST_WALK = 256  # records; a farther one is found by its key
_KEYS_PER_RELEASE, _RECORDS_PER_RELEASE = 256, 8
_LIBC = ctypes.CDLL(None)


class _Environment:
    """An open LMDB file, which its readers share, since a process may open it only once."""

    def __init__(self, file: Path) -> None:
        lmdb = needing("lmdb", "Reading LMDB")
        self.error = lmdb.Error
        cut_short = f"{file} is cut short. Copy or make it again."
        try:
            self.handle = lmdb.open(str(file), subdir=False, readonly=True, lock=False)
        except lmdb.Error:
            # LMDB refuses some cut files itself, but does not say why.
            if starts_as_lmdb(file) and not lacks_only_free_pages(file):
                raise DataError(cut_short) from None
            raise DataError(f"{file} is not an LMDB database, or cannot be read") from None
        weakref.finalize(self, self.handle.close).atexit = False
        if self._is_cut_short(file):
            self.handle.close()  # or the error, while it is kept, would bar opening the file again
            raise DataError(cut_short)

    def _is_cut_short(self, file: Path) -> bool:
        """Reading a mapped page beyond the end of the file would kill the process."""
        page_size, pages = self.handle.stat()["psize"], self.handle.info()["last_pgno"] + 1
        if file.stat().st_size >= pages * page_size:
            return False
        # LMDB need not write the pages that a transaction both took and freed.
        return not lacks_only_free_pages(file)

    @classmethod
    def of(cls, file: Path) -> "_Environment":
        key = (status := file.stat()).st_dev, status.st_ino
        return _OPENED.get(key) or _OPENED.setdefault(key, cls(file))


_OPENED = weakref.WeakValueDictionary[tuple[int, int], _Environment]()


class Database(Records):
    """An LMDB of Caffe's `Datum` records, which come in order of key."""

    def __init__(self, file: Path, decoder: Decoder) -> None:
        self._name, self._decoder, self._environment = file.parent, decoder, _Environment.of(file)
        self._transaction = self._environment.handle.begin(buffers=True)
        self._cursor, self._position = self._transaction.cursor(), len(self)
        self._touched: list[int] = []
        self._turn = threading.Lock()  # two epochs may be read at once, through this one cursor

    def __len__(self) -> int:
        return int(self._environment.handle.stat()["entries"])

    def name_of(self, index: int) -> str:
        with self._turn:
            return self._keys[index].decode(errors="backslashreplace")

    def records(self, indices: Iterable[int]) -> list[Record]:
        records = []
        with self._turn:
            for index in indices:
                records.append(self._record(index))
                if len(records) % _RECORDS_PER_RELEASE == 0:
                    self._let_go_of_pages()
            self._let_go_of_pages()
        return records

    def _record(self, index: int) -> Record:
        name = f"record {index} of {self._name}"
        try:
            self._seek(index)
            name += f" (key {bytes(self._cursor.key()).decode(errors='replace')!r})"
            datum = Datum.FromString(bytes(self._touch(self._cursor.value())))
        except (DecodeError, self._environment.error):
            raise DataError(f"cannot read {name}: it is damaged, or not Caffe's") from None
        return Record(name, partial(self._decode, datum), datum.label, datum.encoded)

    def _decode(self, datum: Any) -> Array:
        if datum.encoded:
            return self._decoder(io.BytesIO(datum.data))
        shape, data = (datum.channels, datum.height, datum.width), datum.data
        numbers = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
        if min(shape) < 1 or numbers.size != math.prod(shape):
            raise ValueError(f"it has shape {shape}, but holds {numbers.size} numbers")
        if self._decoder.size_for(*shape[1:]) != shape[1:] or (
            self._decoder.channels == "gray" and shape[0] > 1
        ):
            raise ValueError("it is raw, and only encoded images are resized or made gray")
        return numbers.reshape(shape)[:: -1 if self._decoder.channels == "rgb" else 1]

    def _seek(self, index: int) -> None:
        if index < min(self._position, _LONGEST_WALK):
            self._cursor.first()
            self._position = 0
        if 0 <= index - self._position <= _LONGEST_WALK:
            for _ in range(index - self._position):
                self._cursor.next()
        else:
            self._cursor.set_key(self._keys[index])
        self._position = index

    @cached_property
    def _keys(self) -> list[bytes]:
        keys = []
        for key in self._transaction.cursor().iternext(values=False):
            keys.append(bytes(self._touch(key)))
            if len(keys) % _KEYS_PER_RELEASE == 0:
                self._let_go_of_pages()
        return keys

    def _touch(self, view: memoryview) -> memoryview:
        if len(view):
            start = np.frombuffer(view, np.uint8).ctypes.data
            bounds = [*self._touched, start, start + len(view)]
            self._touched = [min(bounds), max(bounds)]
        return view

    def _let_go_of_pages(self) -> None:
        """Those that were read would count as this process's memory."""
        if self._touched:
            start = self._touched[0] // mmap.PAGESIZE * mmap.PAGESIZE
            length = ctypes.c_size_t(self._touched[1] - start)
            _LIBC.madvise(ctypes.c_void_p(start), length, mmap.MADV_DONTNEED)
