"""The operands of a GEMM, and how their tiles get from global to shared memory.

An element's offset is the sum of one for its row and one for its k. A thread finds those of its
rows once, with a mask of the taps at which each falls in the padding. A k-block then costs it one
offset for k, and a sum and a test of the mask for each access.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tvm import tirx

from layoutc.codegen.cuda.gemm.problem import Access, MathInstruction
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.cuda.loops.vectors import store, vector_along
from layoutc.codegen.tir.builder import UNROLLED, Expr, Index, ceil_div, unflatten
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View
from layoutc.codegen.tir.words import as_words
from layoutc.ir import DType, TensorType
from layoutc.ir.sizes import is_fixed

_MASK_BITS = 30
_PAST_END = 1 << _MASK_BITS  # a tap that is outside for every row


@dataclass(frozen=True, eq=False)
class GemmOperand:
    """A or B: a matrix of `rows` by `k`, wherever its elements lie.

    `locate` gives the index of a row's element, which counts as zero if it is outside the tensor
    along one of the `checked` axes. If k counts the `taps` of a window over the last axes and then
    channels, those checks are made ahead. With a `word_axis`, k counts the words along that axis.
    """

    view: View
    rows: int
    k: int
    access: Access
    locate: Callable[[Expr, Expr], Index]
    checked: Sequence[int] = ()
    taps: Sequence[int] = ()
    word_axis: int | None = None


class TileCopy:
    """One thread's share in filling tiles of a `shape`, with the block or each `group` of threads.

    Rows past the last repeat it, since their sums are dropped. From `k_stop` on there are zeros.
    What `cp.async` cannot copy waits in registers between `start` and `finish`.
    """

    def __init__(
        self,
        code: Block,
        operand: GemmOperand,
        instruction: MathInstruction,
        shape: tuple[int, int],
        first_row: Expr,
        group: int | None = None,
        k_stop: Expr = None,
    ) -> None:
        if operand.word_axis is not None:
            operand = replace(operand, view=as_words(code, operand.view, operand.word_axis))
        self._code, self._operand, self._first_row = code, operand, first_row
        self._k_stop = operand.k if k_stop is None else k_stop
        self._width = operand.access.width(instruction)
        self._nbytes = self._width * operand.view.type.dtype.numpy.itemsize  # of one read
        self._rows, self._ks = _thread_map(code, shape, operand.access, self._width, group)
        is_ready = operand.view.type.dtype is instruction.dtypes.operand
        self.is_async = is_ready and self._nbytes >= 4 and not instruction.is_turing
        if not self.is_async:
            # Halves that need no converting stay packed in words.
            dtype = DType.u32 if is_ready and self._width > 1 else operand.view.type.dtype
            count = self._nbytes // dtype.numpy.itemsize
            self._held = self._registers(dtype, self._rows.count, self._ks.count, count)
        self._offsets = self._registers(DType.i32, self._rows.count)
        self._masks = self._registers(DType.i32, self._rows.count)
        self._tap_bits = _tap_bits(operand)
        with code.loop(self._rows.count, kind=UNROLLED) as i:
            index = code.held(operand.locate(self._row(i), 0), operand.rows)
            self._offsets.store(code, [i], self._offset(index))
            if self._tap_bits:
                self._masks.store(code, [i], self._outside(self._row(i)))

    def start(self, tile: View, first_k: Expr, part: int = 0, parts: int = 1) -> None:
        """Issue all the reads for `tile[row, k]`, or one of so many parts of them."""
        code, operand, view = self._code, self._operand, self._operand.view
        rows, ks = range(self._rows.count), range(self._ks.count)
        if len(rows) >= len(ks):
            rows = _part(rows, part, parts)
        else:
            ks = _part(ks, part, parts)
        if not (rows and ks):
            return
        with self._turns(self._ks, ks) as j:
            k = code.index(first_k + self._ks.at(j))
            along_k = self._offset(operand.locate(0, k)) - self._offset(operand.locate(0, 0))
            along_k, is_present = code.let(along_k), self._presence(k)
            with self._turns(self._rows, rows) as i:
                source = view.buffer[self._offsets[i,] + along_k]
                if self.is_async:
                    places = self._place(tile, i, j), tirx.address_of(source)
                    code.call(f"lc_cp_async{self._nbytes}", *places, is_present(i))
                else:
                    self._read(i, j, source, is_present(i))

    def finish(self, tile: View) -> None:
        """Store what waits in registers."""
        if self.is_async:
            return
        code, rows, ks = self._code, self._rows, self._ks
        with self._turns(ks, range(ks.count)) as j, self._turns(rows, range(rows.count)) as i:
            if self._held.type.dtype is DType.u32:
                places = self._place(tile, i, j), address(self._held, (i, j, 0))
                code.call(f"lc_store{self._nbytes}", *places)
            else:
                values = [self._held[i, j, lane] for lane in range(self._width)]
                vector = vector_along((rows.at(i), ks.at(j)), 1, self._width)
                store(code, tile, vector, converted(values, tile.type.dtype))

    def _read(self, i: Expr, j: Expr, source: Expr, is_present: Expr) -> None:
        code, held = self._code, self._held
        with code.loop(held.type.shape[-1], kind=UNROLLED) as word:
            held.store(code, (i, j, word), constant(0, held.type.dtype))
        with code.when(is_present):
            if self._width > 1:
                places = address(held, (i, j, 0)), tirx.address_of(source)
                code.call(f"lc_load{self._nbytes}", *places)
            else:
                held.store(code, (i, j, 0), source)

    def _presence(self, k: Expr) -> Callable[[Expr], Expr]:
        """Whether the element at k is there, for each of the thread's rows."""
        operand, is_within = self._operand, k < self._k_stop
        if not self._tap_bits:
            return lambda i: tirx.all(
                is_within, *operand.view.inside(operand.locate(self._row(i), k), operand.checked)
            )
        taps, _ = tap_and_channel(k, operand.taps, operand.k // math.prod(operand.taps))
        bits = sum(self._code.index(1) << bit + taps[at] for _, at, bit in self._tap_bits)
        wanted = self._code.let(tirx.if_then_else(is_within, bits, _PAST_END))
        return lambda i: tirx.EQ(self._masks[i,] & wanted, 0)

    def _outside(self, row: Expr) -> Expr:
        """The mask of a row: a bit for each tap along each axis."""
        operand, mask = self._operand, self._code.index(_PAST_END)
        for axis, at, bit in self._tap_bits:
            k_step = operand.k // math.prod(operand.taps[: at + 1])
            for tap in range(operand.taps[at]):
                inside = operand.view.inside(operand.locate(row, tap * k_step), [axis])
                mask |= tirx.Select(tirx.all(*inside), 0, 1 << bit + tap)
        return mask

    def _offset(self, index: Index) -> Expr:
        view = self._operand.view
        return self._code.index(view.base + view.strides.offset(index))

    def _row(self, i: Expr) -> Expr:
        together = self._width if self._operand.access.is_transposed else 1
        last = (self._operand.rows - 1) // together * together
        return tirx.min(self._first_row + self._rows.at(i), last)

    def _place(self, tile: View, i: Expr, j: Expr) -> Expr:
        return address(tile, (self._rows.at(i), self._ks.at(j)))

    def _registers(self, dtype: DType, *shape: int) -> View:
        return View.local(self._code, TensorType.plain(dtype, shape))

    @contextmanager
    def _turns(self, share: "_AxisShare", turns: range) -> Iterator[Expr]:
        with (
            self._code.loop(len(turns), kind=UNROLLED) as turn,
            self._code.when(share.at(turns.start + turn) < share.extent),
        ):
            yield turns.start + turn


def tap_and_channel(k: Expr, taps: Sequence[int], channels: int) -> tuple[list[Expr], Expr]:
    """By two divisions, so that TVM sees when all threads are at the same tap."""
    tap, channel = unflatten(k, [math.prod(taps), channels])
    return unflatten(tap, taps), channel


def commit_copies(code: Block, instruction: MathInstruction) -> None:
    """Close a group of the copies that were started."""
    if not instruction.is_turing:
        code.call("lc_cp_async_commit")


def await_copies(code: Block, instruction: MathInstruction, pending: int) -> None:
    """Wait for this thread's groups of copies, all but the last so many."""
    if not instruction.is_turing:
        code.call("lc_cp_async_wait", pending)


@dataclass(frozen=True, eq=False)
class _AxisShare:
    """The positions that a thread takes along one axis of a tile."""

    first: Expr
    step: int
    extent: int

    @property
    def count(self) -> int:
        return ceil_div(self.extent, self.step)

    def at(self, turn: Expr) -> Expr:
        return self.first + turn * self.step


def _thread_map(
    code: Block, shape: tuple[int, int], access: Access, width: int, group: int | None
) -> tuple[_AxisShare, _AxisShare]:
    """Along the rows and along k. Neighbouring threads take what lies side by side."""
    threads = group or code.threads
    thread, (major, minor) = code.thread % threads, shape[:: -1 if access.is_transposed else 1]
    across = math.gcd(minor // width, threads)
    outer = _AxisShare(thread // across, threads // across, major)
    inner = _AxisShare(thread % across * width, across * width, minor)
    return (inner, outer) if access.is_transposed else (outer, inner)


def _tap_bits(operand: GemmOperand) -> list[tuple[int, int, int]]:
    """Each checked axis, its place among the taps, and its first bit. None if no mask holds all."""
    if not operand.taps or not is_fixed(operand.k, *operand.taps):
        return []
    fields, bit = [], 0
    for axis in operand.checked:
        at = axis - (operand.view.type.rank - len(operand.taps))
        fields.append((axis, at, bit))
        bit += operand.taps[at]
    return fields if bit <= _MASK_BITS else []


def _part(turns: range, part: int, parts: int) -> range:
    return turns[ceil_div(len(turns) * part, parts) : ceil_div(len(turns) * (part + 1), parts)]
