"""What CUDA kernels are made of: thread blocks, vector accesses and reductions."""
