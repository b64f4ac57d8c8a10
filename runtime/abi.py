"""The C interface that every library has."""

import re
from pathlib import Path

ABI_VERSION = 2  # of a library with run-time sizes, which a loader of ABI 1 would misread
FIXED_ABI_VERSION = 1
SOURCES = Path(__file__).parent / "c"
FUNCTIONS = ("describe", "create", "run", "enqueue", "wait", "destroy", "status_text")
DRIVER_ERROR = "driver_error"  # in the header too, but the first libraries of ABI 1 lack it
SHAPE_FUNCTIONS = ("output_shapes", "run_shaped", "enqueue_shaped", "shape_error")  # likewise
INSTRUMENT = "instrument"  # exported, but not in the header. Each target has its own parameters
STATE_FUNCTIONS = ("call", "transfer", "state_address")  # likewise, by libraries that train
VARIANT = "variant"  # likewise, by a library for several CPUs: the number of the one in use
BAD_INDEX, BAD_SHAPE = 6, 13  # the statuses of a run that its inputs cause
NO_DRIVER = 7  # the first of the statuses that the NVIDIA driver causes

# An ELF section that describes the library without running its code: for each variant, JSON and
# then zeros.
MANIFEST_SECTION = ".layoutc"

# In the order of `model_dtype`, which counts from 1.
DTYPES = (
    "float16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "bool",
)  # fmt: skip


def declarations(name: str) -> str:
    """The types and functions of the interface, under a library's own prefix."""
    prefixes = {"model_": f"{name}_", "MODEL_": f"{name.upper()}_"}
    text = (SOURCES / "interface.inc").read_text()
    return re.sub(r"\b(model|MODEL)_", lambda match: prefixes[match[0]], text)
