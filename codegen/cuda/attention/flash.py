"""Attention by the algorithm of FlashAttention-2, in one launch and with no scores in memory.

    for each matrix of the batch, tile of queries and split of the keys:   a block
        for each tile of keys, which goes with its values through shared memory:
            each warp, for its own queries and in its registers:
                scores = epilogue(queries × keys)
                weights = exp(scores - the largest so far), and correct the outputs to match
                outputs += weights × values
        result = outputs / the sum of the weights

The keys are split only if there are too few queries to fill the GPU, as in decoding.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from layoutc.codegen.cuda.attention.cost import attention_cost
from layoutc.codegen.cuda.attention.main_loop import QueryTile, matrix_of
from layoutc.codegen.cuda.attention.output import OutputTile
from layoutc.codegen.cuda.attention.problem import AttentionProblem, PlacedOperand
from layoutc.codegen.cuda.attention.tiling import STEP, AttentionTiling
from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gemm.tiling import LONGEST_SPLIT
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.kernel.layout_options import unblocked_views
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div, unflatten
from layoutc.errors import ModelError
from layoutc.ir import DType, Graph, Layout, Node, TensorType
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Attention, MatMul
from layoutc.ops.strided import StridedView
from layoutc.passes.selection import Candidate, Choices, Match
from layoutc.passes.selection.attention import attention_at

_WARPS = 4, 2, 8
_TENSOR_CORE_ROWS, _SIMT_ROWS = (16, 32), (8, 16, 32)  # of one warp
_KEYS = 32, 64, 128  # of one tile
_WIDEST_VALUES = 128, 256  # of one tile. Each further tile computes the scores again
_SPLIT_KEYS = 128, 32, 512, LONGEST_SPLIT  # of those that split alike, the first is offered


@dataclass(frozen=True)
class CudaAttention(CudaKernel):
    """A block of `warps` takes `tile_m` queries, `tile_n` keys at a time, and `tile_v` columns.

    A split has about `split_keys` keys, or more. If it `rounds`, mixed products are of halves;
    if not, operands that are stored in float32 are multiplied as any float32 is.
    """

    name = "attention"
    ops = (Attention,)

    tile_m: int
    tile_n: int
    tile_v: int
    warps: int
    split_keys: int
    rounds: int

    @classmethod
    def match(cls, node: Node, graph: Graph, choices: Choices) -> Iterator[Match]:
        if match := attention_at(node, graph, takes_views=True):
            assert isinstance(match.op, Attention)
            _, keys, *_ = match.op.operands([value.type for value in match.inputs])
            if is_fixed(keys.shape[-2]):  # a tile holds whole heads
                yield match

    @classmethod
    def candidates(
        cls, op: Attention, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        gpu, result = options.machine, node.output.type
        if result.size == 0 or op.products[0].sum_dtype(node.input_types[0]) is not DType.f32:
            return
        # With the heads inside the rows, the reshape that joins them moves nothing.
        *batch, rows, columns = range(result.rank)
        results = [Layout((*batch[:at], rows, *batch[at:], columns)) for at in range(rows, -1, -1)]
        for inputs in _input_types(op, node, options):
            scheduled = cls._scheduled(gpu, op, inputs, result)
            for kernel in options.shortlist(scheduled, scheduled.__getitem__, kind=cls._kind):
                layouts = [type.layout for type in inputs]
                yield from (kernel.offer(layouts, [x], scheduled[kernel]) for x in results)

    def lower(self, op: Attention, routine: Routine) -> None:
        (result,) = routine.outputs
        inputs = [view.type for view in routine.inputs]
        tiling = self._tiling(_problem(self.machine, op, inputs, result.type, self.rounds))
        if tiling.shared_bytes > self.machine.block_shared_bytes:
            raise ModelError(
                f"{self.algorithm} has no room for heads of size {tiling.problem.head}"
            )
        with (
            launch(routine, tiling.threads) as code,
            code.tasks(tiling.tiles, tiling.splits) as task,
        ):
            code.resident = tiling.resident  # or ptxas may spill to fit in more
            tile, split = code.held([code.index(at) for at in task], tiling.splits)
            *matrix, down, across = code.held(unflatten(tile, tiling.grid), tiling.tiles)
            corner = code.index(down * self.tile_m), code.index(across * self.tile_v)
            queries = QueryTile(code, tiling, routine.inputs, matrix, corner)
            queries.attend(split)
            output = OutputTile(code, tiling, matrix_of(result, matrix), *corner)
            output.write(routine, queries, tile, split)

    @classmethod
    def _scheduled(
        cls, gpu: Gpu, op: Attention, inputs: tuple[TensorType, ...], result: TensorType
    ) -> dict[Self, float]:
        """Every schedule that fits, with its cost."""
        found = {}
        is_wide = all(type.dtype is DType.f32 for type in inputs[1:3])
        for rounds in [1, 0][: 1 + is_wide] if op.mixed else [0]:
            problem = _problem(gpu, op, inputs, result, rounds)
            has_tensor_cores = problem.instruction.tensor_cores
            if not problem.instruction.is_supported:
                continue
            for warps, warp_m, tile_n, tile_v in itertools.product(
                _WARPS,
                _TENSOR_CORE_ROWS if has_tensor_cores else _SIMT_ROWS,
                _KEYS,
                _value_tiles(problem.width, has_tensor_cores),
            ):
                splits = set()
                for split_keys in _SPLIT_KEYS:
                    kernel = cls(gpu, warps * warp_m, tile_n, tile_v, warps, split_keys, rounds)
                    tiling = kernel._tiling(problem)
                    if tiling.splits not in splits and tiling.fits:
                        found[kernel] = attention_cost(tiling)
                    splits.add(tiling.splits)
        return found

    def _tiling(self, problem: AttentionProblem) -> AttentionTiling:
        schedule = self.tile_m, self.tile_n, self.tile_v, self.warps, self.split_keys
        return AttentionTiling(self.machine, problem, *schedule)

    def _kind(self) -> tuple[int, ...]:
        return self.tile_m // self.warps, self.tile_n, self.rounds


def _problem(
    gpu: Gpu, op: Attention, inputs: Sequence[TensorType], result: TensorType, rounds: int
) -> AttentionProblem:
    product = op.products[0] if rounds else MatMul()
    instruction = MathInstruction.of(product, TensorType.plain(DType.f32, ()), gpu)
    return AttentionProblem.of(op, instruction, inputs, result)


def _value_tiles(width: int, has_tensor_cores: bool) -> list[int]:
    """Even parts of the width. For FMAs, eight lanes take runs of two or four columns."""
    step = STEP if has_tensor_cores or width <= STEP else 2 * STEP
    parts = dict.fromkeys(ceil_div(width, widest) for widest in _WIDEST_VALUES)
    return [ceil_div(width, count * step) * step for count in parts]


def _input_types(
    op: Attention, node: Node, options: CudaLayoutOptions
) -> Iterator[tuple[TensorType, ...]]:
    """Inputs of one type, as from a fused projection, lie alike."""
    types, views = node.input_types, op.views_of(node.input_types)
    choices: dict[TensorType, list[TensorType]] = {}
    for type, view, axes in zip(types, views, ([-1], [-2, -1], [-1]), strict=False):
        choices.setdefault(type, []).extend(_coalescing(type, view, axes, options))
    for chosen in itertools.product(*map(dict.fromkeys, choices.values())):
        placed = dict(zip(choices, chosen, strict=True))
        yield *(placed[type] for type in types[:3]), *types[3:]


def _coalescing(
    source: TensorType, view: StridedView, axes: Sequence[int], options: CudaLayoutOptions
) -> list[TensorType]:
    """The source in each order in which one of these axes of the view is contiguous."""
    order = list(range(source.rank))
    for _, innermost, _ in view.axes[axes[0]][-1:]:
        order.append(order.pop(innermost))
    layouts = [source.layout, *unblocked_views(options, source), *options.layouts(source)]
    types = [source.with_layout(layout) for layout in layouts if not layout.blocks]
    wanted = [x for x in types if any(map(PlacedOperand.of(view, x).is_contiguous, axes))]
    return wanted or [source.with_layout(Layout(tuple(order)))]
