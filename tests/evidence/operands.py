"""Operands whose products are exact in every precision, so that results must be equal."""

import ml_dtypes
import numpy as np

DTYPES = {"fp32": np.float32, "tf32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}


def whole_numbers(precision, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-8, 9, shape).astype(DTYPES[precision])


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def unset(*shape, dtype=np.float32):
    return np.full(shape, np.nan, dtype)
