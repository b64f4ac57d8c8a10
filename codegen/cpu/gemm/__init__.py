"""The CPU's GEMM: its main loop and epilogue, and the dense layer on them."""
