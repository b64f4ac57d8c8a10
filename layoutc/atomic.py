"""Writing files so that they are never seen half written, and a killed writer leaves nothing."""

import fcntl
import os
import platform
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layoutc.errors import BuildError

_PREFIX = ".layoutc-"
_LOCK, _DRAFTS = "lock", "drafts"
_STALE_SECONDS = 24 * 60 * 60


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path in a new folder, whose file takes the place of `path` if the block ends well."""
    with drafts_for(path) as folder:
        yield (draft := folder / "draft")
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)


@contextmanager
def drafts_for(path: Path) -> Iterator[Path]:
    """Gives an empty folder, from which a file can be renamed to `path`, and removes it after.

    The writer holds a lock, which the kernel drops however the process ends. That is how the next
    writer knows which of the folders around it are abandoned.
    """
    try:
        _clear_abandoned(path.parent)
        with (
            tempfile.TemporaryDirectory(prefix=_PREFIX, dir=path.parent) as folder,
            Path(folder, _LOCK).open("wb", buffering=0) as lock,
        ):
            with suppress(OSError):  # some file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
                lock.write(_boot_id())
            drafts = Path(folder, _DRAFTS).absolute()
            drafts.mkdir()
            try:
                yield drafts
            finally:
                shutil.rmtree(drafts, ignore_errors=True)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from None


def _clear_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # another user's, or another writer is clearing it too
            if _is_ours(folder) and _is_abandoned(folder):
                # The lock goes last, in case this process is killed as well.
                shutil.rmtree(folder / _DRAFTS, ignore_errors=True)
                shutil.rmtree(folder)


def _is_ours(folder: Path) -> bool:
    is_temporary = re.fullmatch(r"[a-z0-9_]{8}", folder.name.removeprefix(_PREFIX))
    return bool(is_temporary) and not folder.is_symlink()


def _is_abandoned(folder: Path) -> bool:
    try:
        with (folder / _LOCK).open("rb") as lock:
            # Read first: a writer signs only once it holds the lock.
            is_local = lock.read() == _boot_id()
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if is_local:
            return True
    except BlockingIOError:
        return False
    except OSError:
        pass
    # There is no lock, or it is another machine's, which a network file system may not show.
    last_written = max(path.lstat().st_mtime for path in (folder, *folder.rglob("*")))
    return time.time() - last_written > _STALE_SECONDS


def _boot_id() -> bytes:
    """Alike for all processes of one running kernel, in whichever container."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        return f"{platform.node()}\n".encode()
