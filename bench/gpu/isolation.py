"""Running a generator in a process of its own, which a hang or a crash takes down alone."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

from bench.gpu.cases import Outcome, Skipped

Work = Callable[[], Iterator[Outcome]]

_PATIENCE = 20  # seconds for the driver to take a GPU back from a process that is killed


class Failed(Exception):
    """What a process raised, or how it died."""


@contextmanager
def isolated(context: Any, work: Work) -> Iterator[Callable[[float], Outcome | None]]:
    """Gives a function that lets the work go on to its next result, or to its end for None.

    That takes a limit in seconds, and raises TimeoutError beyond it.
    """
    here, there = context.Pipe()
    process = context.Process(target=_serve, args=(work, there), daemon=True)
    process.start()
    there.close()

    def advance(seconds: float) -> Outcome | None:
        try:
            here.send(None)
            reply = here.recv() if here.poll(max(seconds, 0)) else TimeoutError()
        except (EOFError, ConnectionError):
            process.join(_PATIENCE)
            reply = Failed(f"the process died with status {process.exitcode}")
        if isinstance(reply, Exception):
            raise reply
        return None if reply is None else dict(reply)

    try:
        yield advance
    finally:
        process.kill()
        process.join(_PATIENCE)
        here.close()


def _serve(work: Work, parent: Connection) -> None:
    try:
        parent.recv()
        for outcome in work():
            parent.send(outcome)
            parent.recv()
        parent.send(None)
    except Skipped as reason:
        parent.send(reason)
    except (EOFError, KeyboardInterrupt):
        return
    except Exception as error:
        traceback.print_exc()
        parent.send(Failed(f"{type(error).__name__}: {error}"))
