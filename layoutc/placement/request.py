"""What a user, or a model, says of where its layers run."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from layoutc.data.devices import CPU, listed_shares
from layoutc.data.layer_split import LayerSplit
from layoutc.errors import UsageError
from layoutc.runtime.gpu import gpu_count


@dataclass(frozen=True)
class PlacementRequest:
    """`named` holds splits by a layer's name or a pattern, of which the last that fits counts.

    Other layers are chosen for among the `devices`, or else are as the model itself says.
    """

    named: Mapping[str, LayerSplit] = field(default_factory=dict)
    devices: tuple[str, ...] = ()

    @classmethod
    def parsed(cls, place: Mapping[str, str] | None, devices: str | None) -> "PlacementRequest":
        if not isinstance(place or {}, Mapping) or not all(
            isinstance(x, str) for x in (devices or "", *(place or {}), *(place or {}).values())
        ):
            raise UsageError('place takes such as {"conv*": "cuda:0,cuda:1"}, and devices "auto"')
        named = {layer: LayerSplit.parsed(text) for layer, text in (place or {}).items()}
        if not devices:
            return cls(named)
        if devices.strip().lower() == "auto":
            if not (count := gpu_count()):
                raise UsageError(
                    "--devices auto finds no GPU on this machine. To choose for another, list its "
                    "devices, as in --devices cpu,cuda:0,cuda:1."
                )
            return cls(named, (CPU, *(f"cuda:{gpu}" for gpu in range(count))))
        if None in (listed := listed_shares(devices, "--devices")).values():
            return cls(named, tuple(listed))
        return cls({"*": LayerSplit.parsed(devices)} | named)

    def __bool__(self) -> bool:
        return bool(self.named or self.devices)

    def splits(
        self, layers: Collection[str], own: Mapping[str, LayerSplit]
    ) -> dict[str, LayerSplit]:
        """Of those `layers` that are not left to choice. `own` are the model's."""
        if not (self or own):
            raise UsageError(
                "the model does not say where its layers run. Give --place LAYER=SPLIT, or "
                "--devices auto to have it chosen."
            )
        splits = {} if self.devices else dict(own)
        for pattern, split in self.named.items():
            fitting = (
                [pattern] if pattern in layers else [x for x in layers if fnmatchcase(x, pattern)]
            )
            if not fitting:
                near = difflib.get_close_matches(pattern, layers, cutoff=0)
                raise UsageError(f"no layer to place is named {pattern!r}. The nearest are {near}.")
            splits |= dict.fromkeys(fitting, split)
        return splits
