"""Where a warp's sums lie, in chunks of 16 rows by 32 columns: in registers, staged, and in C."""

from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.hopper.base import WARPGROUP, CudaWgmma, WgmmaProblem
from layoutc.codegen.cuda.hopper.tasks import TileTask
from layoutc.codegen.cuda.hopper.warpgroup_tile import WARP_ROWS, WarpgroupTile
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.cuda.loops.vectors import Vector, load, store, vector_along
from layoutc.codegen.tir.builder import UNROLLED, Expr, unflatten
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType

CHUNK_COLUMNS = WARP
CHUNK_SUMS = WARP_ROWS * CHUNK_COLUMNS // WARP  # of one thread

# A staged chunk is two halves of 8 rows. With this padding, four successive rows fall on different
# banks as they are written in pairs, and a row of each half does as they are read in vectors.
_HALF = WARP_ROWS // 2
_ROW_PITCH, _HALF_PADDING = CHUNK_COLUMNS + 8, 4


def staging_areas(code: Block, kernel: CudaWgmma) -> View:
    """Room in shared memory for one chunk of each consumer warp."""
    warps = kernel.consumers * WARPGROUP // WARP
    return code.shared(DType.f32, (warps, 2, _HALF * _ROW_PITCH), _HALF_PADDING)


def staged_vector(row: Expr, column: Expr, width: int) -> Vector:
    return vector_along((row // _HALF, row % _HALF * _ROW_PITCH + column), 1, width)


def vector_place(code: Block, turn: Expr, width: int) -> tuple[Expr, Expr]:
    """The row and column of a thread's vector in a chunk. Its first turn has its topmost row."""
    extents = _HALF, 2, CHUNK_COLUMNS // width
    row, half, number = unflatten(turn * WARP + code.thread % WARP, extents)
    return half * _HALF + row, number * width


@dataclass(frozen=True, eq=False)
class WarpChunks:
    """Those of one task. They are counted down the slabs, and then across."""

    code: Block
    kernel: CudaWgmma
    problem: WgmmaProblem
    tile: WarpgroupTile
    task: TileTask
    staging: View

    @property
    def count(self) -> int:
        return self.kernel.thread_sums // CHUNK_SUMS

    def corner(self, chunk: Expr) -> tuple[Expr, Expr]:
        """Its first row and column in C."""
        kernel, task, slabs = self.kernel, self.task, self.tile.slabs
        top = task.down * kernel.tile_m + self.tile.warp_top(chunk % slabs)
        return top, task.across * kernel.tile_n + chunk // slabs * CHUNK_COLUMNS

    def sum(self, chunk: Expr, own: Expr) -> Expr:
        tile = self.tile
        return tile.sums[tile.register(chunk % tile.slabs, chunk // tile.slabs * CHUNK_SUMS + own)]

    def stage(self, chunk: Expr) -> None:
        code = self.code
        code.call("__syncwarp")  # the chunk before has been read
        with code.loop(CHUNK_SUMS // 2, kind=UNROLLED) as pair:
            sums = [self.sum(chunk, 2 * pair + at) for at in range(2)]
            store(code, self.staging, staged_vector(*self.tile.place(2 * pair), 2), sums)
        code.call("__syncwarp")

    def staged(self, vector: Vector) -> list[Expr]:
        if len(vector) < 4:
            return load(self.code, self.staging, vector)
        held = View.local(self.code, TensorType.plain(DType.f32, (len(vector),)))
        for at in range(0, len(vector), 4):
            self.code.call(
                "lc_load16_shared", address(held, [at]), address(self.staging, vector[at])
            )
        return [held[(at,)] for at in range(len(vector))]

    def in_matrix(self, chunk: Expr, row: Expr, column: Expr) -> tuple[Expr, Expr, Expr]:
        """A place of the chunk as a row and a column of C, and whether C reaches so far."""
        (top, left), kernel, problem = self.corner(chunk), self.kernel, self.problem
        edges = (top + row, problem.m, kernel.tile_m), (left + column, problem.n, kernel.tile_n)
        inside = [at < extent for at, extent, step in edges if extent % step != 0]
        return top + row, left + column, tirx.all(tirx.const(True, "bool"), *inside)
