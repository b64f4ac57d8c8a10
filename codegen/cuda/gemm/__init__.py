"""The GPU's GEMM: problem, operands, warp tile, main loop and epilogue; and dense layers."""
