"""Writing TIR statements in order, with Python's `with` and `for` as its scopes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from layoutc.codegen.tir.sizes import divided, lowered
from layoutc.ir.sizes import Size, highest, is_fixed

Expr = Any  # a TVM expression, or a Python number
Index = Sequence[Expr]  # one for each axis
Stmt = Any
Buffer = Any

SERIAL, UNROLLED, VECTORIZED = tirx.ForKind.SERIAL, tirx.ForKind.UNROLLED, tirx.ForKind.VECTORIZED
ROLLED = object()  # serial, and not for nvcc to unroll either


def index(value: Expr) -> Expr:
    """Index arithmetic on a CPU is 64 bits wide, so that no tensor is too large for it."""
    if isinstance(value, Size):
        return lowered(value)
    return tirx.const(value, "int64") if isinstance(value, int) else value


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def unflatten(flat: Expr, extents: Sequence[int]) -> list[Expr]:
    """The index of a row-major position."""
    digits = []
    for at, extent in enumerate(extents):
        quotient, _ = divided(flat, math.prod(extents[at + 1 :]), math.prod(extents))
        # TVM drops a needless remainder by itself only if the divisor is fixed.
        is_first = not at or (not is_fixed(extent) and math.prod(extents[:at]) == 1)
        if extent == 1 or is_first:
            digits.append(0 if extent == 1 else quotient)
        else:
            digits.append(divided(quotient, extent, math.prod(extents[: at + 1]))[1])
    return digits


@dataclass(frozen=True)
class Span:
    """A stretch of an axis whose size is known at compile time."""

    start: Expr
    size: int
    is_interior: bool = False


class Code:
    """A builder of TIR for the body of one launch: a function that does one `task`."""

    index_type = "int64"

    def __init__(self) -> None:
        self.task = tirx.Var("task", self.index_type)
        self.task_count = 0
        self.extensions: set[str] = set()  # of the instruction set, which it uses
        self._scopes: list[list[Stmt]] = [[]]
        self._vector: tuple[Expr, int, list[Stmt]] | None = None  # lane, lanes and outer scope

    @property
    def body(self) -> Stmt:
        return _sequence(self._scopes[0])

    @property
    def is_vectorised(self) -> bool:
        """Whether what is written now is within a loop that becomes a vector."""
        return self._vector is not None

    def index(self, value: Expr) -> Expr:
        return lowered(value, self.index_type) if isinstance(value, int | Size) else value

    def emit(self, statement: Stmt) -> None:
        self._scopes[-1].append(statement)

    def let(self, value: Expr) -> Expr:
        """Compute a value once.

        TVM's analyser would substitute a bound variable into each use, and take exponential time
        over a chain of them.
        """
        if isinstance(value, tirx.Var | tirx.FloatImm | tirx.IntImm) or value.ty.dtype == "bool":
            return value
        return self.opaque(value)

    def opaque(self, value: Expr) -> Expr:
        """The value, hidden from TVM's analyser in a local buffer that ends as a register."""
        if value.ty.dtype == "bool":
            one, zero = tirx.const(1, "int32"), tirx.const(0, "int32")
            return tirx.NE(self.opaque(tirx.Select(value, one, zero)), zero)
        lane, lanes, scope = self._vector or (index(0), 1, self._scopes[-1])
        holder = _local_buffer([lanes], str(value.ty.dtype))
        scope.append(tirx.AllocBuffer(holder))
        self.store(holder, [lane], value)
        return holder[lane]

    def local(self, shape: Sequence[int], dtype: str) -> Buffer:
        """A small array on the stack, or in registers if all its indices are constant."""
        buffer = _local_buffer(shape, dtype)
        self.emit(tirx.AllocBuffer(buffer))
        return buffer

    def store(self, buffer: Buffer, position: Sequence[Expr], value: Expr) -> None:
        self.emit(tirx.BufferStore(buffer, value, [index(at) for at in position]))

    @contextmanager
    def loop(self, stop: Expr, *, start: Expr = 0, kind: Any = SERIAL) -> Iterator[Expr]:
        if type(extent := stop - start) is int and extent == 1:
            yield self.index(start)
            return
        variable = tirx.Var("i", self.index_type)
        if kind == VECTORIZED:
            self._vector = variable, extent, self._scopes[-1]
        self._scopes.append([])
        yield variable
        if kind == VECTORIZED:
            self._vector = None
        bounds = self.index(start), self.index(extent)
        kind, notes = (SERIAL, {"disable_unroll": True}) if kind is ROLLED else (kind, None)
        self._emit_around(lambda body: tirx.For(variable, *bounds, kind, body, annotations=notes))

    @contextmanager
    def loops(self, extents: Sequence[int], kind: Any = SERIAL) -> Iterator[list[Expr]]:
        with ExitStack() as nest:
            yield [nest.enter_context(self.loop(extent, kind=kind)) for extent in extents]

    @contextmanager
    def when(self, *conditions: Expr) -> Iterator[None]:
        self._scopes.append([])
        yield
        condition = tirx.all(*conditions) if conditions else tirx.const(True, "bool")
        self._emit_around(lambda body: tirx.IfThenElse(condition, body, None))

    @contextmanager
    def while_(self, condition: Expr) -> Iterator[None]:
        self._scopes.append([])
        yield
        self._emit_around(lambda body: tirx.While(condition, body))

    @contextmanager
    def tasks(self, *extents: int) -> Iterator[list[Expr]]:
        """A grid of independent tasks. A launch may hold several, one after another."""
        first = self.task_count
        self.task_count += math.prod(extents)
        with self.when(self.task >= first, self.task < self.task_count):
            yield unflatten(self.task - first, extents)

    def spans(
        self,
        extent: int,
        step: int,
        *,
        first: Expr = 0,
        count: int | None = None,
        interior: range | slice | None = None,
        edges: Sequence[int] = (4,),
    ) -> Iterator[Span]:
        """Loop over an axis in steps: all of them, or `count` from the `first` on.

        The caller's loop body runs once for each kind of step, and so is specialised for it:
        whole steps before, within and after the `interior`, and a last, shorter one.
        Of a run-time extent, that last one is cut into pieces of the sizes in `edges`, and of 1.
        """
        if not is_fixed(extent, count or 0, *((interior.start, interior.stop) if interior else ())):
            yield from self._run_time_spans(extent, step, first, count, interior, edges)
            return
        whole, total = extent // step, ceil_div(extent, step)
        low = high = whole
        if interior and interior.start < interior.stop:
            low = min(ceil_div(interior.start, step), whole)
            high = max(min(interior.stop // step, whole), low)
        is_all = count is None or count >= total
        for start, stop, size, inside in (
            (0, low, step, False),
            (low, high, step, True),
            (high, whole, step, False),
            (whole, total, extent % step, False),
        ):
            if start == stop:
                continue
            if is_all:
                with self.loop(stop, start=start) as at:
                    yield Span(at * step, size, inside)
            elif count == 1 and stop - start > 1:
                with self.when(index(first) >= start, index(first) < stop):
                    yield Span(index(first) * step, size, inside)
            elif stop - start == 1:
                with self.when(index(first) <= start, index(first) + count > start):
                    yield Span(index(start * step), size, inside)
            else:
                bounds = tirx.max(index(first), start), tirx.min(index(first) + count, stop)
                with self.loop(bounds[1], start=bounds[0]) as at:
                    yield Span(at * step, size, inside)

    def _run_time_spans(
        self,
        extent: int,
        step: int,
        first: Expr,
        count: int | None,
        interior: range | slice | None,
        edges: Sequence[int],
    ) -> Iterator[Span]:
        whole, first = extent // step, self.index(first)
        if highest(whole) > 0:
            stop = whole if count is None else tirx.min(first + count, self.index(whole))
            if interior is not None:
                yield from self._around_interior(first, self.index(stop), step, interior)
            else:
                with self._steps(first, stop, count) as at:
                    yield Span(at * step, step)

        start, rest = whole * step, extent % step
        with self.when(*([] if count is None else [first <= whole, first + count > whole])):
            sizes = {rest} - {0} if is_fixed(rest) else {1, *(x for x in edges if x < step)}
            for size in sorted(sizes, reverse=True):
                if highest(rest // size) > 0:
                    with self.loop(rest // size) as at:
                        yield Span(at * size + start, size)
                start, rest = start + rest // size * size, rest % size

    def _around_interior(
        self, first: Expr, stop: Expr, step: int, interior: range | slice
    ) -> Iterator[Span]:
        """The steps on both sides share one loop, which jumps over the interior."""
        low = tirx.max(tirx.min(self.index(ceil_div(interior.start, step)), stop), first)
        high = tirx.max(tirx.min(self.index(interior.stop // step), stop), low)
        with self.loop(stop - (high - low), start=first) as at:
            yield Span(self.let(tirx.Select(at < low, at, at + high - low)) * step, step)
        with self.loop(high, start=low) as at:
            yield Span(at * step, step, is_interior=True)

    @contextmanager
    def _steps(self, first: Expr, stop: Expr, count: int | None) -> Iterator[Expr]:
        if count == 1:
            with self.when(first < stop):
                yield first
        else:
            with self.loop(stop, start=first) as at:
                yield at

    def vectors(self, count: int, lanes: int) -> Iterator[Expr]:
        """Loop over `count` elements as unrolled vectors; the last may be narrower."""
        for first in range(0, count, lanes):
            with self.loop(min(lanes, count - first), kind=VECTORIZED) as lane:
                yield first + lane

    def tile(self, rows: int, columns: int, lanes: int) -> Iterator[tuple[Expr, Expr]]:
        """Loop over a register tile: unrolled rows of vectors."""
        with self.loop(rows, kind=UNROLLED) as row:
            for column in self.vectors(columns, lanes):
                yield row, column

    def _emit_around(self, wrap: Any) -> None:
        body = _sequence(self._scopes.pop())
        self.emit(wrap(body))


def _local_buffer(shape: Sequence[int], dtype: str) -> Buffer:
    extents = [index(size) for size in shape]
    return tirx.decl_buffer(extents, dtype, "local", scope="local", layout=None)


def _sequence(statements: Sequence[Stmt]) -> Stmt:
    return tirx.stmt_seq(*statements) if statements else tirx.Evaluate(0)
