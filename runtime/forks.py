"""A forked child has only the thread that forked, so a lock that another held is never released."""

import os
import threading
from contextlib import AbstractContextManager


def fork_safe_lock() -> AbstractContextManager[bool]:
    """A lock that `fork` waits for, so the child finds it free, and what it guards whole.

    It lasts as long as the process: make it when a module is imported, and never nest two.
    """
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
