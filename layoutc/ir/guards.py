"""Conditions on sizes that cannot be proved, and that each run therefore checks first."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from layoutc.ir.sizes import is_at_most, may_equal
from layoutc.ir.types import require

Relation = Literal["==", "!=", "<="]


@dataclass(frozen=True)
class Condition:
    """A relation between two sizes."""

    left: int
    relation: Relation
    right: int

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"

    @property
    def verdict(self) -> bool | None:
        """Whether it holds, or None if that depends on the run."""
        left, right = self.left, self.right
        if self.relation == "<=":
            is_true, is_false = is_at_most(left, right), is_at_most(right + 1, left)
        else:
            is_true = is_at_most(left, right) and is_at_most(right, left)
            is_false = not may_equal(left, right)
            if self.relation == "!=":
                is_true, is_false = is_false, is_true
        return is_true if is_true or is_false else None


_assumed: ContextVar[dict[Condition, str] | None] = ContextVar("assumed", default=None)


def expect(left: int, relation: Relation, right: int, problem: str) -> None:
    """`require`, for a type rule: what depends on the run is assumed, and becomes a guard."""
    condition = Condition(left, relation, right)
    verdict = condition.verdict
    require(verdict is not False, problem)
    if verdict is None and (assumed := _assumed.get()) is not None:
        assumed.setdefault(condition, problem)


def expect_shape(shape: tuple[int, ...], wanted: tuple[int, ...], problem: str) -> None:
    require(len(shape) == len(wanted), problem)
    for own, other in zip(shape, wanted, strict=True):
        expect(own, "==", other, problem)


@contextmanager
def assumptions() -> Iterator[dict[Condition, str]]:
    """Collects what `expect` assumes within the block, each with the problem if it is false."""
    assumed: dict[Condition, str] = {}
    token = _assumed.set(assumed)
    try:
        yield assumed
    finally:
        _assumed.reset(token)
