"""Kernels for Triton to compile. Its compiler chooses the instructions, layouts and barriers."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def matmul(
    a,
    b,
    c,
    m,
    n,
    k,
    a_stride,
    b_stride,
    A_BY_ROWS: tl.constexpr,
    B_BY_ROWS: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    PRECISION: tl.constexpr,
):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, k, STEP):
        across, down = first + tl.arange(0, STEP)[None, :], first + tl.arange(0, STEP)[:, None]
        in_a = rows * a_stride + across if A_BY_ROWS else across * a_stride + rows
        in_b = down * b_stride + columns if B_BY_ROWS else columns * b_stride + down
        left = tl.load(a + in_a, (rows < m) & (across < k), 0.0)
        right = tl.load(b + in_b, (down < k) & (columns < n), 0.0)
        sums = tl.dot(left, right, sums, input_precision=PRECISION)
    tl.store(c + rows * n + columns, sums.to(c.dtype.element_ty), (rows < m) & (columns < n))


@triton.jit
def attention(q, k, v, result, queries, keys, TILE: tl.constexpr, WIDTH: tl.constexpr):
    """One head, by an online softmax. The weights go from one product to the next in registers."""
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    features = tl.arange(0, WIDTH)[None, :]
    asked = tl.load(q + rows * WIDTH + features, rows < queries, 0.0)
    greatest = tl.full((TILE,), -float("inf"), tl.float32)
    total, sums = tl.zeros((TILE,), tl.float32), tl.zeros((TILE, WIDTH), tl.float32)
    for first in range(0, keys, TILE):
        taken = first + tl.arange(0, TILE)
        places, is_there = taken[:, None] * WIDTH + features, taken[:, None] < keys
        scores = tl.dot(asked, tl.load(k + places, is_there, 0.0).T)
        scores = tl.where(taken[None, :] < keys, scores, -float("inf"))
        raised = tl.maximum(greatest, tl.max(scores, 1))
        weights, fading = tl.exp(scores - raised[:, None]), tl.exp(greatest - raised)
        total, greatest = total * fading + tl.sum(weights, 1), raised
        values = tl.load(v + places, is_there, 0.0)
        sums = tl.dot(weights.to(values.dtype), values, sums * fading[:, None])
    tl.store(result + rows * WIDTH + features, sums / total[:, None], rows < queries)


@triton.jit
def running_sums(x, y, length, TILE: tl.constexpr):
    places = tl.program_id(0) * length + tl.arange(0, TILE)
    is_there = tl.arange(0, TILE) < length
    tl.store(y + places, tl.cumsum(tl.load(x + places, is_there, 0.0)), is_there)


@triton.jit
def sum_of_rows(x, doubled, counter, total, TILE: tl.constexpr):
    """Each block doubles a row, and the last to arrive adds them all up."""
    columns, rows = tl.arange(0, TILE), tl.num_programs(0)
    own = tl.program_id(0) * TILE + columns
    tl.store(doubled + own, 2 * tl.load(x + own))
    tl.debug_barrier()
    if tl.atomic_add(counter, 1, sem="acq_rel") == rows - 1:
        sums = tl.zeros((TILE,), tl.float32)
        for row in range(rows):
            sums += tl.load(doubled + row * TILE + columns, cache_modifier=".cg")
        tl.store(total + columns, sums)


@triton.jit
def increment_when_ready(x, y, TILE: tl.constexpr):
    """For a dependent launch, which may start before the one that writes `x` has ended."""
    gdc_launch_dependents()
    gdc_wait()
    tl.store(y + tl.arange(0, TILE), tl.load(x + tl.arange(0, TILE)) + 1)
