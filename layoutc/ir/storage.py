"""The ways in which a layout can hold elements in fewer bits than their dtype has."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Storage:
    """Elements of a `dtype` take so many `bits` each, in an array of `units`."""

    dtype: str
    bits: int
    units: str
    encode: Callable[[NDArray[Any]], NDArray[Any]]  # of elements in the order of their memory


def _bfloat16(elements: NDArray[Any]) -> NDArray[Any]:
    return elements.astype(import_module("ml_dtypes").bfloat16).view(np.uint16)


def _in_bytes(codes: NDArray[Any], count: int, bits: int) -> NDArray[Any]:
    """So many codes in each, with the first in its lowest bits."""
    shifts = np.arange(0, count * bits, bits, dtype=np.uint8)
    fields = codes.astype(np.uint8).reshape(-1, count) << shifts
    return np.asarray(np.bitwise_or.reduce(fields, axis=1))


# Those of less than a byte are for constants, and only the kernels that ask for them read them.
STORAGES = {
    "bf16": Storage("float32", 16, "uint16", _bfloat16),
    "f16": Storage("float32", 16, "float16", lambda x: x.astype(np.float16)),
    "int4": Storage("uint8", 4, "uint8", lambda x: _in_bytes(x, 2, 4)),
    "ternary": Storage("int8", 2, "uint8", lambda x: _in_bytes((x > 0) + 2 * (x < 0), 4, 2)),
    "signs": Storage("int8", 2, "uint8", lambda x: _in_bytes(x < 0, 4, 1)),  # in the low nibble
}
