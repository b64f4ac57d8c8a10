"""The order in which persistent blocks take the tiles of a product, and its splits of k."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.cuda.gemm.tiling import tile_order
from layoutc.codegen.cuda.hopper.base import CudaWgmma, WgmmaProblem
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.tir.builder import Expr, unflatten
from layoutc.codegen.tir.sizes import divided


@dataclass(frozen=True, eq=False)
class TileTask:
    """One split of the tile that has a `number` in all, and lies `down` and `across` its matrix."""

    number: Expr
    matrix: Expr
    down: Expr
    across: Expr
    split: Expr
    first_k_block: Expr
    k_blocks: Expr


@dataclass(frozen=True)
class TaskOrder:
    """Blocks that run at once have a tile's splits, and then tiles that share operands in L2."""

    kernel: CudaWgmma
    problem: WgmmaProblem

    @property
    def count(self) -> int:
        return self.kernel.splits(self.problem) * math.prod(self.kernel.tiles(self.problem))

    @contextmanager
    def walk(self, code: Block) -> Iterator[tuple[Expr, TileTask]]:
        """Loop over the block's rounds, and the task that it has in each."""
        blocks = tirx.call_pure_extern(code.index_type, "lc_grid_blocks")
        rounds = code.local([1], code.index_type)
        code.store(rounds, [0], code.index(0))
        position = code.task + rounds[0] * blocks
        with code.while_(position < self.count):
            yield rounds[0], self.task(code, code.let(position))
            code.store(rounds, [0], rounds[0] + 1)

    def task(self, code: Block, position: Expr) -> TileTask:
        splits, k_blocks = self.kernel.splits(self.problem), self.problem.k_blocks
        batch, rows, columns = self.kernel.tiles(self.problem)
        number, split = divided(position, splits, self.count) if splits != 1 else (position, 0)
        matrix, within = unflatten(number, [batch, rows * columns])
        first, stop = (
            divided(code.index(at * k_blocks), splits, splits * k_blocks + 1)[0]
            for at in (split, split + 1)
        )
        fields = number, matrix, *tile_order(within, rows, columns), split, first, stop - first
        return TileTask(*(code.let(code.index(field)) for field in fields))
