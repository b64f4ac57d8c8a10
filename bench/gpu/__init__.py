"""Measuring CUDA libraries: without a GPU (`report`), and on one (`pack`, then `run`)."""
