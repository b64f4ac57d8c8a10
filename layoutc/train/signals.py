"""Putting signals off until training can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def deferred_signals(*numbers: signal.Signals) -> Iterator[set[int]]:
    """Gives a set that they land in. One that is ignored, as under nohup, stays so."""
    arrived: set[int] = set()
    with ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if (before := signal.getsignal(number)) != signal.SIG_IGN or number == signal.SIGINT:
                signal.signal(number, lambda number, _: arrived.add(number))
                stack.callback(signal.signal, number, before)
        yield arrived
