"""The GPUs that code is generated for."""

import platform
import re
from dataclasses import dataclass, replace
from typing import Literal

from layoutc.errors import UsageError

Precision = Literal["fp32", "tf32", "fp16"]

WARP = 32
VECTOR_BYTES = 16  # the widest access
# Indices have 32 bits, and must not overflow in a tile or a window that overhangs.
MAX_ELEMENTS = 2**31 - 2**24
MAX_SHARED_BYTES = 99 << 10  # what every GPU from sm_80 on grants one block
_OLDEST = 80  # the first with cp.async and TF32


@dataclass(frozen=True)
class Gpu:
    """All that schedules and costs know of a GPU. Rates are per cycle; the defaults are an A100."""

    capabilities: tuple[int, ...] = (80, 90)
    precision: Precision = "fp32"
    multiprocessors: int = 108
    fma_rate: int = 64  # of one multiprocessor, as are the next two
    tf32_rate: int = 512
    shared_bytes: int = 164 << 10
    l2_bytes: int = 40 << 20
    l2_rate: int = 3000
    memory_rate: int = 1100

    architecture = platform.machine()
    lanes = 8
    favours_blocks = False

    @property
    def name(self) -> str:
        return "cuda:" + ",".join(f"sm_{capability}" for capability in self.capabilities)

    def multiply_rate(self, precision: Precision) -> int:
        """Products in one cycle of one multiprocessor."""
        rates = {"fp32": self.fma_rate, "tf32": self.tf32_rate, "fp16": 2 * self.tf32_rate}
        return rates[precision]


# By the first capability that each stands for: an A100, an A10, an L40 and an H100.
_MODELS = {
    80: Gpu(),
    86: Gpu(
        multiprocessors=72,
        fma_rate=128,
        tf32_rate=256,
        shared_bytes=100 << 10,
        l2_bytes=6 << 20,
        l2_rate=1400,
        memory_rate=350,
    ),
    89: Gpu(
        multiprocessors=142,
        fma_rate=128,
        tf32_rate=128,
        shared_bytes=100 << 10,
        l2_bytes=96 << 20,
        l2_rate=2000,
        memory_rate=350,
    ),
    90: Gpu(
        multiprocessors=132,
        fma_rate=128,
        tf32_rate=640,
        shared_bytes=228 << 10,
        l2_bytes=50 << 20,
        l2_rate=3200,
        memory_rate=1700,
    ),
}


def gpu_named(name: str, precision: Precision = "fp32") -> Gpu:
    """Costs are those of the oldest architecture in the name."""
    if name == "cuda":
        return Gpu(precision=precision)
    if not re.fullmatch(r"cuda:sm_\d{2,3}(,sm_\d{2,3})*", name):
        raise UsageError(f"there is no target {name!r}. Write cuda:sm_90, or cuda:sm_80,sm_89.")
    capabilities = tuple(sorted(set(map(int, re.findall(r"\d+", name)))))
    if capabilities[0] < _OLDEST:
        raise UsageError(f"sm_{capabilities[0]} is too old: the kernels need sm_{_OLDEST} or later")
    model = _MODELS[max(known for known in _MODELS if known <= capabilities[0])]
    return replace(model, capabilities=capabilities, precision=precision)
