"""What compiles remember on this machine: built kernels, and the times that tuning measured."""

import hashlib
import os
import sqlite3
import threading
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from layoutc.runtime.forks import postponing_forks

Statement = tuple[str, tuple[Any, ...]]  # SQL, and its parameters

VERSION = 1  # in the file's name, so that releases of different formats can share a folder

# Writes do not wait for the disk. A power cut may then damage the file, which is found and mended.
_SCHEMA = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS times (key TEXT PRIMARY KEY, value BLOB, digest BLOB);
    CREATE TABLE IF NOT EXISTS kernels (key TEXT PRIMARY KEY, value BLOB, digest BLOB);
"""
_MAX_KERNELS = 20_000  # about 200 MB
_PATIENCE = 60  # seconds to wait for another compile's write
_LOCK = threading.Lock()  # so that only one thread puts a damaged file aside

# SQLite's messages quote the schema, which may no longer be UTF-8, and it trusts stored sizes.
_FAILURES = sqlite3.Error, UnicodeDecodeError, MemoryError
_CIRCUMSTANCES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
)


def cache_path() -> Path:
    if folder := os.environ.get("LAYOUTC_CACHE"):
        return Path(folder, f"cache-v{VERSION}.sqlite")
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(home, "layoutc", f"cache-v{VERSION}.sqlite")


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Cache:
    """One table of bytes by key. Each write is a transaction, and each value has a checksum.

    A cache that cannot be used only makes a compile slower.
    """

    def __init__(self, table: str) -> None:
        self._table = table

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        # The key that was asked for comes back, since a damaged index may find another's row.
        query = f"SELECT ?, value, digest FROM {self._table} WHERE key = ?"
        rows = _execute([(query, (key, key)) for key in keys])
        return {key: value for key, value, digest in rows if digest == _digest(key, value)}

    def put(self, values: Mapping[str, bytes]) -> None:
        insert = f"INSERT OR REPLACE INTO {self._table} VALUES (?, ?, ?)"
        statements: list[Statement] = [
            (insert, (key, value, _digest(key, value))) for key, value in values.items()
        ]
        oldest = "DELETE FROM kernels WHERE rowid <= (SELECT max(rowid) FROM kernels) - ?"
        _execute([*statements, (oldest, (_MAX_KERNELS,))])


def _execute(statements: list[Statement]) -> list[Any]:
    path = cache_path()
    # A child forked during a transaction would find the file locked for ever.
    with postponing_forks(), _LOCK:
        try:
            try:
                return _transact(path, statements)
            except _FAILURES as error:
                if not _is_damage(error, path):
                    raise
                aside = path.replace(path.with_suffix(".damaged"))
                warnings.warn(f"the cache was damaged, and is now {aside}", stacklevel=1)
                return _transact(path, statements)
        except (OSError, *_FAILURES) as error:
            message = f"cannot use the cache {path} ({error}). Name a folder in LAYOUTC_CACHE."
            warnings.warn(message, stacklevel=1)
            return []


def _is_damage(error: Exception, path: Path) -> bool:
    """Damage can cause nearly any error, so it is the other causes that are listed."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    if code == sqlite3.SQLITE_READONLY:  # which a damaged header can say too
        return os.access(path, os.W_OK)
    return code & 0xFF not in _CIRCUMSTANCES


def _transact(path: Path, statements: list[Statement]) -> list[Any]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path, _PATIENCE, isolation_level="IMMEDIATE")) as database:
        database.executescript(_SCHEMA)
        with database:
            return [row for statement in statements for row in database.execute(*statement)]


def _digest(key: str, value: object) -> bytes:
    return hashlib.sha256(key.encode() + (value if isinstance(value, bytes) else b"?")).digest()
