"""Fetching ahead of need, on another thread."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from layoutc.data.source import Batch
from layoutc.runtime.forks import postponing_forks

Span = tuple[int, int]  # the positions at which a batch starts and stops


class Prefetcher:
    """A queue of batches, which one thread fetches in order."""

    def __init__(self, fetch: Callable[[int, int], Batch]) -> None:
        self._fetch = fetch
        self._pending = deque[tuple[Span, Future[Batch]]]()
        self._start()

    def __len__(self) -> int:
        return len(self._pending)

    def add(self, span: Span) -> None:
        self._restart_if_forked()
        self._pending.append((span, self._thread.submit(self._fetch_whole, span)))

    def take(self) -> Batch:
        self._restart_if_forked()
        _, future = self._pending.popleft()
        return future.result()

    def close(self) -> None:
        if self._process == os.getpid():
            self._thread.shutdown(cancel_futures=True)

    def _start(self) -> None:
        self._process, self._thread = os.getpid(), ThreadPoolExecutor(1, "layoutc-fetch")

    def _restart_if_forked(self) -> None:
        """The thread stayed with the parent, so the child fetches its batches again."""
        if self._process != os.getpid():
            spans = [span for span, _ in self._pending]
            self._pending.clear()
            self._start()
            for span in spans:
                self.add(span)

    def _fetch_whole(self, span: Span) -> Batch:
        with postponing_forks():  # sources, decoders and their imports all take locks
            return self._fetch(*span)
