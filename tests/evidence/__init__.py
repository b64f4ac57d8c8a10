"""NVIDIA's and Triton's kernels on the stand-in, which so answers to more than our own reading."""
