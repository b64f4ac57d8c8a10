"""Kernels with tensor descriptors, which Triton compiles to tensor-map copies and wgmma."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, k, A_BY_ROWS: tl.constexpr, B_BY_ROWS: tl.constexpr, RECTIFIES: tl.constexpr):
    """To rectify A, Triton must take it through registers."""
    m_tile: tl.constexpr = c.block_shape[0]
    n_tile: tl.constexpr = c.block_shape[1]
    k_tile: tl.constexpr = a.block_shape[1 if A_BY_ROWS else 0]
    row, column = tl.program_id(0) * m_tile, tl.program_id(1) * n_tile
    sums = tl.zeros((m_tile, n_tile), tl.float32)
    for at in range(0, k, k_tile):
        left = a.load([row, at]) if A_BY_ROWS else a.load([at, row]).T
        right = b.load([at, column]) if B_BY_ROWS else b.load([column, at]).T
        if RECTIFIES:
            left = tl.maximum(left, 0).to(a.dtype)
        sums = tl.dot(left, right, sums)
    c.store([row, column], sums)


@triton.jit
def crop(x, y, START: tl.constexpr):
    y.store([0] * len(START), x.load(START))
