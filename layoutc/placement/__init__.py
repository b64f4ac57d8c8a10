"""Splitting a network over the CPU and GPUs, layer by layer. See docs/placement.md."""
