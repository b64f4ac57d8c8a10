"""The cycles that attention takes, on the scale of the GEMM's. None of the figures is measured."""

from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.attention.softmax import scale_of, without_divisions
from layoutc.codegen.cuda.attention.tiling import SCHEDULERS, AttentionTiling
from layoutc.codegen.cuda.gemm.swizzle import BANK_BYTES
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.tir.builder import ceil_div
from layoutc.codegen.tir.formulas import operation_count

_PER_SCORE = 6  # instructions: a maximum, the exponent, its power, the sum and the rounding
_PER_MASK = 2  # to read an element
_PER_ROW = 16  # to share a maximum, and find its correction
_PER_LOAD = {"fp32": 1.5, "tf32": 11}  # with its address, or with the rounding of its registers
_PER_TILE = 80  # of keys: barriers, branches and addresses
_PER_COPY = {True: 4, False: 12}  # for a vector, and for an element
_SUMS_STORED_PER_CYCLE = 16
_LONE_SLOWDOWN = 1.4  # of a warp that has no other to multiply while it takes its softmax
_JOINED_AT_ONCE = 4  # parts, whose loads overlap


def attention_cost(tiling: AttentionTiling) -> float:
    gpu, problem = tiling.gpu, tiling.problem
    # Warps with no queries idle, so the average block has fewer to schedule.
    working = ceil_div(problem.m, tiling.warp_m) / ceil_div(problem.m, tiling.tile_m)
    warp, copying = _warp_cycles(tiling), _copying_instructions(tiling)
    itemsize = problem.keys.source.dtype.numpy.itemsize
    nbytes = tiling.tile_n * (problem.head + tiling.tile_v) * itemsize
    nbytes *= 1 if problem.values.is_contiguous(-1) else costs.SCATTER
    passes = 4 if problem.instruction.tensor_cores else 2.6  # a SIMT tile's loads are broadcasts
    overlapped = max(
        (working * warp + tiling.warps * copying) / SCHEDULERS,
        working * _shared_loads(tiling) * passes + nbytes / BANK_BYTES,
        nbytes * gpu.multiprocessors / gpu.l2_rate,
    )
    alone = _LONE_SLOWDOWN * (warp + copying) * max(working / SCHEDULERS, 1)
    ends = working * tiling.warp_m * (tiling.k + tiling.tile_v) / _SUMS_STORED_PER_CYCLE / 2

    queued = ceil_div(tiling.splits * tiling.tiles, gpu.multiprocessors)
    busy = queued * (tiling.key_tiles * overlapped + ends)
    waiting = tiling.key_tiles * max(alone, 2 * costs.LATENCY)
    latency = ceil_div(queued, tiling.resident) * (waiting + 2 * costs.LATENCY + ends)
    operands = problem.queries, problem.keys, problem.values, *problem.masks
    memory = costs.traffic(gpu, sum(x.nbytes for x in operands) + problem.result.nbytes)
    return costs.LAUNCH + max(busy, latency, memory) + 0.1 * busy + _joining_cycles(tiling)


def _warp_cycles(tiling: AttentionTiling) -> float:
    """Of one scheduler, for a tile of keys. Tensor cores hide most of the other instructions."""
    problem = tiling.problem
    instruction, epilogue = problem.instruction, problem.op.epilogue
    products = tiling.warp_m * tiling.tile_n * (tiling.k + tiling.tile_v)
    arithmetic = products * SCHEDULERS / tiling.gpu.multiply_rate(instruction.name)
    per_score = _PER_SCORE + _PER_MASK * len(problem.masks)
    per_score += 0 if scale_of(epilogue) else operation_count(without_divisions(epilogue))
    others = _PER_TILE + tiling.warp_m * (tiling.tile_n * per_score + tiling.tile_v) / WARP
    others += tiling.warp_m * _PER_ROW / (8 if instruction.tensor_cores else 4)
    others += _shared_loads(tiling) * _PER_LOAD.get(instruction.name, 1)
    if not instruction.tensor_cores:
        return arithmetic + others
    return max(arithmetic, others) + 0.5 * min(arithmetic, others)


def _shared_loads(tiling: AttentionTiling) -> float:
    """Of one warp for a tile of keys, each of 16 bytes for a lane."""
    instruction, m, n = tiling.problem.instruction, tiling.warp_m, tiling.tile_n
    if instruction.tensor_cores:
        return ((m + n) * tiling.k + n * tiling.tile_v) / instruction.vector / WARP
    return ((m / 4 + n / 8) * tiling.k + (m / 4 + tiling.tile_v / 8) * n) / instruction.vector


def _copying_instructions(tiling: AttentionTiling) -> float:
    instruction = tiling.problem.instruction
    return sum(count * _PER_COPY[x.width(instruction) > 1] for count, x, _ in tiling.copies)


def _joining_cycles(tiling: AttentionTiling) -> float:
    if tiling.splits == 1:
        return 0
    vectors = min(tiling.problem.m, tiling.tile_m) * tiling.output_pitch // 4
    loads = ceil_div(vectors, tiling.threads) * ceil_div(tiling.splits, _JOINED_AT_ONCE)
    return costs.LATENCY * (2 + loads / 2)
