"""Which devices run a batch, with which library, and how much of it each takes."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from layoutc.errors import UsageError
from layoutc.runtime.gpu import gpu_count
from layoutc.runtime.manifest import Manifest, read_manifest
from layoutc.runtime.tensors import resized

CPU = "cpu"
Shares = Mapping[str, float | None]  # by device; None where it is to be measured

SHARE_ROUNDING = 0.011  # thirds are written as 0.33


@dataclass(frozen=True)
class Libraries:
    """One model, compiled for the CPU, for CUDA, or for both."""

    paths: Mapping[str, Path]  # by "cpu" and "cuda"
    manifest: Manifest  # of the first

    @classmethod
    def of(cls, paths: Sequence[Path]) -> "Libraries":
        manifests = list(map(read_manifest, paths))
        kinds = {
            "cuda" if x.is_cuda else CPU: path for x, path in zip(manifests, paths, strict=True)
        }
        if len(kinds) < len(paths):
            raise UsageError("give one library for each target: one for the CPU, and one for CUDA")
        first, last = manifests[0], manifests[-1]
        if _types_of_a_sample(first) != _types_of_a_sample(last):
            raise UsageError(f"{paths[0]} and {paths[1]} differ in their inputs or outputs")
        if first.digest != last.digest:
            warnings.warn(f"{paths[0]} and {paths[1]} seem to hold different weights", stacklevel=2)
        return cls(kinds, first)

    def for_device(self, device: str) -> Path:
        if not (path := self.paths.get(kind := device.partition(":")[0])):
            raise UsageError(
                f"{device} needs a library compiled with --target {kind}. Name it too."
            )
        return path

    def shares(self, devices: str | None, gpu: int | None = None) -> Shares:
        """From `--devices`, from `--device`, from the model's own proportions, or measured."""
        if self.manifest.is_placed and (devices or gpu is not None or len(self.paths) > 1):
            raise UsageError(
                "the library has its layers placed on devices, and runs alone as it is. To place "
                "them otherwise, give --devices or --place to `layoutc compile`."
            )
        if devices and gpu is not None:
            raise UsageError("give --device or --devices, not both")
        if gpu is not None and "cuda" not in self.paths:
            raise UsageError("--device names a GPU, so it needs a library compiled for CUDA")
        if devices and devices != "auto":
            return _parsed(devices)
        is_open = not devices and gpu is None and not self.manifest.why_fixed
        if is_open and self.manifest.gpu_shares and (own := self._own_shares()):
            return own
        if not devices and len(self.paths) == 1:
            return {CPU if CPU in self.paths else f"cuda:{gpu or 0}": 1}
        gpus = [gpu] if gpu is not None else range(gpu_count() if "cuda" in self.paths else 0)
        found = [CPU] * (CPU in self.paths) + [f"cuda:{number}" for number in gpus]
        if found == [CPU] and "cuda" in self.paths:
            warnings.warn("no GPU is found, so the CPU takes every batch", stacklevel=2)
        return dict.fromkeys(found or ["cuda:0"])

    def _own_shares(self) -> dict[str, float]:
        asked = {f"cuda:{gpu}": share for gpu, share in self.manifest.gpu_shares.items()}
        if (rest := round(1 - sum(asked.values()), 3)) > 0:
            asked = {CPU: rest} | asked
        gpus = (f"cuda:{gpu}" for gpu in range(gpu_count() if "cuda" in self.paths else 0))
        present = {*self.paths, *gpus}
        if missing := [device for device in asked if device not in present]:
            warnings.warn(
                f"the model gives a share of each batch to {', '.join(missing)}, for which there "
                "is no library or no device. The other devices take it.",
                stacklevel=2,
            )
        return {device: share for device, share in asked.items() if device in present}


def listed_shares(text: str, what: str) -> dict[str, float | None]:
    """Of devices with commas between, all of which have a share or none."""
    shares: dict[str, float | None] = {}
    for item in "".join(text.lower().split()).split(","):
        if not (match := re.fullmatch(r"(cpu|cuda)(?::(\d{1,4}))?(?:=(\d*\.?\d+))?", item)):
            raise UsageError(f"{what} takes devices such as cpu=0.4,cuda:0=0.6, not {item!r}")
        device = CPU if match[1] == CPU else f"cuda:{int(match[2] or 0)}"
        if device in shares:
            raise UsageError(f"{what} names {device} twice")
        shares[device] = float(match[3]) if match[3] else None
    if len({share is None for share in shares.values()}) > 1:
        raise UsageError(f"in {text}, all devices or none need shares")
    return shares


def _parsed(text: str) -> Shares:
    shares = listed_shares(text, "--devices")
    given = [share for share in shares.values() if share is not None]
    if given and not math.isclose(sum(given), 1, abs_tol=SHARE_ROUNDING):
        raise UsageError(f"in --devices {text}, the shares must add up to 1")
    return {device: share for device, share in shares.items() if share != 0}


def _types_of_a_sample(manifest: Manifest) -> object:
    entry = manifest.entries[0]
    sides = (resized(side, entry.batch, 1) for side in (entry.inputs, entry.outputs))
    return [[(name, str(x), x.batch_axis) for name, x in side.items()] for side in sides]
