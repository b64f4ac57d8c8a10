"""Kernels for groups of nodes, made of the kernels of their members."""
