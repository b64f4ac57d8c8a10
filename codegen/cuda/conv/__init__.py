"""Convolution on CUDA, one algorithm to a file."""
