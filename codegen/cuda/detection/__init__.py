"""Kernels on boxes."""
