"""Our machine code beside CUTLASS's and Triton's: `python -m bench.sass`."""
