"""The pieces of the benchmark. Each is built and run in processes of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bench.gpu.architectures import ARCHITECTURES, SMALL_ARCHITECTURES, Network
from layoutc.errors import UsageError

HOPPER = "cuda:sm_90a"

Kind = Literal["kernels", "corpus", "layoutc", "cuDNN", "TensorRT"]
Outcome = dict[str, Any]  # what is known of a case so far, as JSON


class Skipped(Exception):
    """Why a case cannot run here, which is no fault of the library's."""


@dataclass(frozen=True)
class Case:
    """A family of kernels or a model of the corpus to check, or a network for an engine to time."""

    kind: Kind
    name: str
    precision: str
    target: str = ""
    batch: int = 0
    is_small: bool = False

    @property
    def architecture(self) -> str:
        """The oldest of the target's, for which its kernels are written."""
        return self.target.removeprefix("cuda:").partition(",")[0]

    @property
    def is_check(self) -> bool:
        return self.kind in ("kernels", "corpus")

    @property
    def is_peer(self) -> bool:
        return self.kind in ("cuDNN", "TensorRT")

    def __str__(self) -> str:
        parts = self.kind, self.name, self.batch, self.precision, self.architecture
        return "-".join(str(part) for part in parts if part)

    def file(self, folder: Path, suffix: str) -> Path:
        return folder / f"{self}{suffix}"

    def network(self) -> Network:
        return (SMALL_ARCHITECTURES if self.is_small else ARCHITECTURES)[self.name]()

    def reference_file(self, folder: Path) -> Path:
        """onnxruntime's logits for `two_images`."""
        return folder / f"{self.name}.npy"

    def samples(self, network: Network, folder: Path) -> tuple[NDArray[Any], NDArray[Any]]:
        """Images and their logits. Two in an irregular order let every sample be checked."""
        order = [at.bit_count() % 2 for at in range(self.batch)]
        return two_images(network)[order], np.load(self.reference_file(folder))[order]


def two_images(network: Network) -> NDArray[Any]:
    """Noise alone would pool to nearly the same logits, so their colours differ too."""
    random = np.random.default_rng(1)
    noise = random.standard_normal((2, 3, network.side, network.side), np.float32)
    return noise + random.standard_normal((2, 3, 1, 1), np.float32)


def matching(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    chosen = [x for x in cases if any(fnmatch(str(x), pattern) for pattern in patterns or "*")]
    if not chosen:
        raise UsageError(f"no case matches. They are: {', '.join(map(str, cases))}")
    return chosen
