"""How producer warps hand the stages of a ring in shared memory to consumer warps.

Each stage has two named barriers. The producers arrive at `full`, where the consumers wait, and
the consumers arrive at `empty`, where the producers wait. So neither side can lap the other.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.view import View


@dataclass(frozen=True, eq=False)
class StageRing:
    """Every warp of the block is a producer or a consumer, and takes every step in order."""

    code: Block
    stages: int
    inputs: View  # by consumer warp, stage, row and k, as are the filters
    filters: View

    @contextmanager
    def as_producer(self) -> Iterator[None]:
        """Ends by meeting the consumers' last arrivals, so that no barrier is left half reached."""
        yield
        for stage in range(self.stages):
            self._wait(self._empty(stage))

    @contextmanager
    def as_consumer(self) -> Iterator[None]:
        for stage in range(self.stages):
            self._arrive(self._empty(stage))
        yield

    @contextmanager
    def filling(self, step: Expr) -> Iterator[Expr]:
        """Gives the step's stage, once it is empty."""
        stage = step % self.stages
        self._wait(self._empty(stage))
        yield stage
        self._arrive(self._full(stage))

    @contextmanager
    def reading(self, step: Expr) -> Iterator[Expr]:
        """Gives the step's stage, once it is full and all consumers have finished the last."""
        stage = step % self.stages
        self._wait(self._full(stage))
        yield stage
        self._arrive(self._empty(stage))

    def _full(self, stage: Expr) -> Expr:
        return 1 + stage  # barrier 0 is that of the whole block

    def _empty(self, stage: Expr) -> Expr:
        return 1 + self.stages + stage

    def _wait(self, barrier: Expr) -> None:
        self.code.call("lc_bar_sync", barrier, self.code.threads)

    def _arrive(self, barrier: Expr) -> None:
        self.code.call("lc_bar_arrive", barrier, self.code.threads)
