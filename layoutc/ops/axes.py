"""Arithmetic on axes and permutations."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

from layoutc.ir import Axes, Shape, require

T = TypeVar("T")

Pads = tuple[tuple[int, int], ...]  # before and after, for each axis


def permute(items: Sequence[T], perm: Axes) -> tuple[T, ...]:
    return tuple(items[axis] for axis in perm)


def invert(perm: Axes) -> Axes:
    return tuple(perm.index(axis) for axis in range(len(perm)))


def renumber(axes: Axes, perm: Axes) -> Axes:
    """Where the axes stand after a transposition."""
    return tuple(sorted(perm.index(axis) for axis in axes))


def replace_at(items: Sequence[T], axis: int, item: T) -> tuple[T, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def all_but(axes: Iterable[int], rank: int) -> dict[int, int]:
    """The other axes, each carried to its own place."""
    return {axis: axis for axis in sorted({*range(rank)} - {*axes})}


def matching_axis(shape: Shape, axis: int, reshaped: Shape) -> int | None:
    """The axis of the same elements in another shape that has as many before it, if any does."""
    outer = math.prod(shape[:axis])
    axes = (
        at for at, size in enumerate(reshaped) if size > 1 and math.prod(reshaped[:at]) == outer
    )
    return next(axes, None) if shape[axis] > 1 else None


def require_axes(axes: Axes, rank: int) -> None:
    require(
        len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes),
        f"{axes} are not distinct axes of a tensor of rank {rank}",
    )


def is_broadcast(shape: Shape, result: Shape) -> bool:
    """Whether an operand is stretched. Sizes that a guard makes equal may differ in form."""
    return any(own == 1 and other != 1 for own, other in zip(shape, result, strict=True))
