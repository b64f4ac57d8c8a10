"""A forked child has only the thread that forked, so a lock that another held is never released."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_entrance = threading.RLock()  # a fork holds it, so that no block starts meanwhile
_left = threading.Condition()
_inside: set[int] = set()


@contextmanager
def postponing_forks() -> Iterator[None]:
    """For short work that takes locks, ours or a library's. A fork waits until the block ends.

    Many threads may be in such blocks at once, but blocks do not nest.
    """
    try:
        with _entrance, _left:
            _inside.add(threading.get_ident())
        yield
    finally:
        with _left:
            _inside.discard(threading.get_ident())
            _left.notify_all()


def _await_other_threads() -> None:
    _entrance.acquire()
    with _left:
        _left.wait_for(lambda: _inside <= {threading.get_ident()})


os.register_at_fork(
    before=_await_other_threads, after_in_parent=_entrance.release, after_in_child=_entrance.release
)
