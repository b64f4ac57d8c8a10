"""Convolution and matmul on sm_90a, by tensor-map loads and wgmma."""
