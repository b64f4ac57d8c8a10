"""Convolution and its filter gradient on the CPU, one algorithm to a file."""
