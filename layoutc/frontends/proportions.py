"""Caffe con Troll's split of each layer over the CPU and GPUs."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from layoutc.data.layer_split import LayerSplit, SplitBy
from layoutc.errors import ModelError
from layoutc.protos import Proto

GPUS = range(4)

_ROUNDING = 1e-3  # thirds are written as 0.3334
_WEIGHTED = "Convolution", "Deconvolution", "InnerProduct"

GpuShares = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class LayerProportions:
    """What one layer gives to each GPU, or None where it has no such field."""

    name: str
    found_at: str
    is_weighted: bool
    batch: GpuShares | None
    depth: GpuShares | None

    @property
    def split(self) -> LayerSplit | None:
        """Without proportions a conv or a dense layer is the CPU's, and others follow along."""
        if self.batch and self.depth:
            raise ModelError(
                f"{self.found_at}: layer {self.name!r} has both gpu_N_batch_proportion and "
                "gpu_N_depth_proportion. It can be split in one way only."
            )
        if self.batch is None and self.depth is None and not self.is_weighted:
            return None
        by: SplitBy = "depth" if self.depth else "batch"
        return LayerSplit.of(by, {f"cuda:{gpu}": share for gpu, share in self.checked(by)})

    def checked(self, by: SplitBy) -> GpuShares:
        own = (self.depth if by == "depth" else self.batch) or ()
        shares = [share for _, share in own]
        if not (all(share >= 0 for share in shares) and sum(shares) <= 1 + _ROUNDING):
            raise ModelError(
                f"{self.found_at}: the gpu_N_{by}_proportion of layer {self.name!r} are {shares}. "
                "None may be negative, and they may add up to 1 at most."
            )
        return own


@dataclass(frozen=True)
class Proportions:
    """Those of all a net's layers."""

    layers: Sequence[LayerProportions] = ()

    @classmethod
    def of(cls, layers: Sequence[Proto]) -> "Proportions":
        return cls(
            [
                LayerProportions(
                    layer.name or "".join(layer.top[:1]),
                    layer.found_at,
                    layer.type in _WEIGHTED,
                    _shares(layer, "batch"),
                    _shares(layer, "depth"),
                )
                for layer in layers
            ]
        )

    @property
    def gpus(self) -> set[int]:
        """Those that get a share of any layer."""
        return {gpu for x in self.layers for gpu, _ in (*(x.batch or ()), *(x.depth or ()))}

    def by_layer(self) -> dict[str, LayerSplit]:
        return {x.name: split for x in self.layers if self.gpus and (split := x.split)}

    def of_whole_net(self) -> dict[int, float]:
        """The split of the batch that most layers have, for a library of one target."""
        return dict(next((shares for shares, _ in self._batch_splits.most_common(1)), ()))

    def warn_unless_uniform(self) -> None:
        if len(self._batch_splits) > 1 or any(layer.depth for layer in self.layers):
            shares = [f"{share:g} on GPU {gpu}" for gpu, share in self.of_whole_net().items()]
            warnings.warn(
                "the model splits each layer in its own way, which needs --target cpu+cuda. A "
                "library for one target can only split the batch for the whole net: "
                + ", ".join([*shares, "the rest on the CPU"] if shares else ["it has no default"]),
                stacklevel=2,
            )

    @property
    def _batch_splits(self) -> Counter[GpuShares]:
        return Counter(x.checked("batch") for x in self.layers if x.batch is not None)


def _shares(layer: Proto, by: SplitBy) -> GpuShares | None:
    fields = {gpu: f"gpu_{gpu}_{by}_proportion" for gpu in GPUS}
    if not any(map(layer.HasField, fields.values())):
        return None
    shares = {gpu: round(getattr(layer, field), 6) for gpu, field in fields.items()}
    return tuple((gpu, share) for gpu, share in shares.items() if share)
