"""Writing the code of one thread block."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from tvm import ir, tirx

from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.kernel.routine import Launch, Routine
from layoutc.codegen.plan.arena import aligned
from layoutc.codegen.tir.builder import SERIAL, Code, Expr, Index, Stmt, ceil_div, unflatten
from layoutc.codegen.tir.sizes import indexing_in
from layoutc.codegen.tir.strides import Mode, Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ir.sizes import is_fixed

THREADS = 256


@dataclass(frozen=True, eq=False, kw_only=True)
class GridLaunch(Launch):
    """A launch on a GPU: a grid of `tasks` blocks."""

    threads: int
    shared_bytes: int
    is_dependent: bool = False  # it may start early, and itself waits for the launch before it
    # If set, there are at most so many blocks to a multiprocessor, and they share out the tasks.
    blocks_per_multiprocessor: int = 0


class Block(Code):
    """A task is a block of `threads`. Indices have 32 bits, since wider ones take twice as long."""

    index_type = "int32"

    def __init__(self, threads: int) -> None:
        super().__init__()
        self.threads, self.shared_bytes = threads, 0
        self.thread = tirx.Var("thread", self.index_type)
        self.resident = 0  # if set, the blocks that a multiprocessor must have registers for
        # See `GridLaunch`.
        self.is_dependent, self.blocks_per_multiprocessor = False, 0
        self._next_shared = 0

    @contextmanager
    def items(self, extents: Sequence[int]) -> Iterator[list[Expr]]:
        """A grid of independent items, one to a thread. Threads past its end do nothing."""
        count = math.prod(extents)
        with self.tasks(ceil_div(count, self.threads)) as (block,):
            item = block * self.threads + self.thread
            with self.when(item < count):
                yield unflatten(item, extents)

    @contextmanager
    def thread_loop(
        self, extents: Sequence[int], kind: Any = SERIAL, group: int | None = None
    ) -> Iterator[list[Expr]]:
        """A block-stride loop. With a `group`, each run of so many threads does the whole loop."""
        count, stride = math.prod(extents), group or self.threads
        with self.loop(ceil_div(count, stride), kind=kind) as turn:
            item = turn * stride + self.thread % stride
            with self.when(item < count):
                yield unflatten(item, extents)

    def held(self, index: Index, count: int) -> Index:
        """In registers, if it comes of dividing up a run-time `count`.

        TVM would multiply the divisions out into every address, and nvcc then repeats them.
        """
        return index if is_fixed(count) else [self.let(self.index(at)) for at in index]

    def shared_out(
        self, extents: Sequence[int], kind: Any = SERIAL, team: int | None = None
    ) -> Any:
        """`thread_loop`, as the first release named it."""
        return self.thread_loop(extents, kind, team)

    def shared(self, dtype: DType, shape: Sequence[int], padding: int = 0) -> View:
        """An array in shared memory, with `padding` after each row to spread rows over banks."""
        padded = TensorType.plain(dtype, (*shape[:-1], shape[-1] + padding))
        view = View.declare("shared", padded)
        start = tirx.call_pure_extern("handle", "lc_shared", self._next_shared)
        pointer = tirx.reinterpret(tirx.buffer_data_pointer_type(view.buffer), start)
        self.emit(tirx.DeclBuffer(view.buffer, data=pointer))
        self._next_shared += aligned(padded.nbytes)
        self.shared_bytes = max(self.shared_bytes, self._next_shared)
        strides = Strides((*view.strides.axes[:-1], (Mode(shape[-1], 1),)))
        return replace(view, type=padded.with_shape(tuple(shape)), strides=strides)

    def recycle_shared(self) -> None:
        """Let the next arrays take the place of all so far, once every thread is done with them."""
        self.barrier()
        self._next_shared = 0

    def barrier(self) -> None:
        self.call("__syncthreads")

    def from_lane_xor(self, value: Expr, mask: int) -> Expr:
        """The value of the lane whose number differs in these bits. The whole warp must ask."""
        arguments = tirx.const(2**WARP - 1, "uint32"), value, mask
        return self.opaque(tirx.call_extern(value.ty.dtype, "__shfl_xor_sync", *arguments))

    def call(self, function: str, *arguments: Expr) -> None:
        """One of CUDA's functions, or of `intrinsics.cuh`."""
        self.emit(tirx.Evaluate(tirx.call_extern("void", function, *arguments)))

    def bound(self) -> Stmt:
        """The body, with its thread and block bound to the hardware's."""
        body = self.body
        for variable, tag, extent in (
            (self.thread, "threadIdx.x", self.threads),
            (self.task, "blockIdx.x", self.index(self.task_count)),
        ):
            axis = tirx.IterVar(ir.Range(0, extent), variable, tirx.IterVar.ThreadIndex, tag)
            body = tirx.AttrStmt(axis, "thread_extent", extent, body)
        return body


@contextmanager
def launch(routine: Routine, threads: int = THREADS) -> Iterator[Block]:
    """Write one launch for a GPU."""
    code = Block(threads)
    with indexing_in(Block.index_type):
        yield code
    function, arguments = routine.function(code.bound())
    if code.resident:
        function = function.with_attr("tirx.launch_bounds_min_blocks_per_sm", code.resident)
    grid = GridLaunch(
        function,
        arguments,
        code.task_count,
        threads=threads,
        shared_bytes=code.shared_bytes,
        is_dependent=code.is_dependent,
        blocks_per_multiprocessor=code.blocks_per_multiprocessor,
    )
    routine.launches.append(grid)


def address(view: View, position: Sequence[Expr]) -> Expr:
    return tirx.address_of(view.buffer[view.offset(position)])
