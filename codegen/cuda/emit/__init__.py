"""From launches to fatbins, and the C that the CUDA runtime launches them by."""
