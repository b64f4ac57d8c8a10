"""The GPUs that code is generated for."""

import platform
import re
from dataclasses import dataclass, replace
from typing import Literal

from layoutc.errors import UsageError

Precision = Literal["fp32", "tf32", "fp16", "bf16"]

WARP = 32
REGISTER_FILE = 65536  # of a multiprocessor
VECTOR_BYTES = 16  # the widest access
# Indices have 32 bits, and must not overflow in a tile or a window that overhangs.
MAX_ELEMENTS = 2**31 - 2**24
_TURING = 75  # the first with ldmatrix
_AMPERE = 80  # the first with cp.async, TF32 and bfloat16
_HOPPER = 90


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
    has_wgmma: bool = False  # and tensor maps. Such code is for sm_90a, and runs on nothing else

    architecture = platform.machine()
    lanes = 8
    favours_blocks = False
    overlaps_steps = True

    @property
    def name(self) -> str:
        return "cuda:" + ",".join(f"sm_{version}" for version in self.versions)

    @property
    def versions(self) -> list[str]:
        """The architectures as nvcc numbers them."""
        return [f"{capability}{'a' * self.has_wgmma}" for capability in self.capabilities]

    @property
    def has_cp_async(self) -> bool:
        return self.capabilities[0] >= _AMPERE

    @property
    def has_tf32(self) -> bool:
        return self.capabilities[0] >= _AMPERE

    @property
    def block_shared_bytes(self) -> int:
        """What one block is granted on every GPU that the code can run on, later ones included."""
        if self.has_wgmma:
            return 227 << 10
        return (99 if self.capabilities[0] >= _AMPERE else 64) << 10

    @property
    def reserved_shared_bytes(self) -> int:
        """What the driver keeps for each block."""
        return 1024 if self.capabilities[0] >= _AMPERE else 0

    def shared_bytes_each(self, blocks: int) -> int:
        """For so many blocks on one multiprocessor."""
        share = self.shared_bytes // blocks - self.reserved_shared_bytes
        return min(share, self.block_shared_bytes)

    def multiply_rate(self, precision: Precision) -> int:
        """Products in one cycle of one multiprocessor."""
        rates = {"fp32": self.fma_rate, "tf32": self.tf32_rate}
        return rates.get(precision, 2 * self.tf32_rate)


# By the first capability that each stands for: a T4, an A100, an A10, an L40 and an H100.
_MODELS = {
    75: Gpu(
        multiprocessors=40,
        tf32_rate=256,  # it has no TF32, but twice this in float16
        shared_bytes=64 << 10,
        l2_bytes=4 << 20,
        l2_rate=800,
        memory_rate=200,
    ),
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
    if name == f"cuda:sm_{_HOPPER}a":
        hopper = _MODELS[_HOPPER]
        return replace(hopper, capabilities=(_HOPPER,), precision=precision, has_wgmma=True)
    if f"sm_{_HOPPER}a" in re.split("[:,]", name):
        raise UsageError(
            f"sm_{_HOPPER}a has kernels of its own, so it cannot share a library with other "
            f"architectures. Write cuda:sm_{_HOPPER}a, or sm_{_HOPPER} in its place."
        )
    if not re.fullmatch(r"cuda:sm_\d{2,3}(,sm_\d{2,3})*", name):
        raise UsageError(f"there is no target {name!r}. Write cuda:sm_90, or cuda:sm_80,sm_89.")
    capabilities = tuple(sorted(set(map(int, re.findall(r"\d+", name)))))
    if capabilities[0] < _TURING:
        raise UsageError(f"sm_{capabilities[0]} is too old: the kernels need sm_{_TURING} or later")
    if capabilities[0] < _AMPERE and precision in ("tf32", "bf16"):
        raise UsageError(
            f"sm_{capabilities[0]} has no {precision}, which came with sm_{_AMPERE}. "
            "Use --precision fp16 or fp32."
        )
    model = _MODELS[max(known for known in _MODELS if known <= capabilities[0])]
    return replace(model, capabilities=capabilities, precision=precision)
