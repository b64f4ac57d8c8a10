"""The CPU's kernels that are no product, one family to a file."""
