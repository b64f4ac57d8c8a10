"""How one layer's work is shared among devices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from layoutc.data.devices import CPU, SHARE_ROUNDING, listed_shares
from layoutc.errors import UsageError

SplitBy = Literal["batch", "depth"]


@dataclass(frozen=True)
class LayerSplit:
    """Each device computes a share of the samples, or of the output channels (the depth).

    The `shares` add up to 1. GPUs come first, so that equal splits are equal.
    """

    by: SplitBy
    shares: tuple[tuple[str, float], ...]

    @classmethod
    def of(cls, by: SplitBy, shares: Mapping[str, float]) -> "LayerSplit":
        """What the shares leave goes to the CPU."""
        own = {device: share for device, share in shares.items() if share > 0}
        if (rest := 1 - sum(own.values())) > SHARE_ROUNDING:
            own[CPU] = own.get(CPU, 0) + rest
        devices = sorted(own, key=lambda device: (device == CPU, len(device), device))
        parts = tuple((device, round(own[device] / sum(own.values()), 6)) for device in devices)
        return cls(by if len(parts) > 1 else "batch", parts)

    @classmethod
    def parsed(cls, text: str) -> "LayerSplit":
        """From such as `cuda:0=0.6`, or `depth:cuda:0,cuda:1`, whose shares are equal."""
        by: SplitBy = "depth" if text.strip().lower().startswith("depth:") else "batch"
        listed = listed_shares(text.strip().lower().removeprefix(f"{by}:"), "a split")
        shares = {device: 1 / len(listed) if x is None else x for device, x in listed.items()}
        if sum(shares.values()) > 1 + SHARE_ROUNDING:
            raise UsageError(f"the shares in {text} add up to more than 1")
        return cls.of(by, shares)

    def __str__(self) -> str:
        if len(self.shares) == 1:
            return self.main_device
        shares = ",".join(f"{device}={share:.3g}" for device, share in self.shares)
        return f"{self.by}:{shares}"

    @property
    def main_device(self) -> str:
        """The one that does whatever cannot be split."""
        return max(self.shares, key=lambda pair: pair[1])[0]
