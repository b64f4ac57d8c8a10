"""Caffe con Troll's split of a batch over GPUs."""

import warnings
from collections import Counter
from collections.abc import Sequence

from layoutc.errors import ModelError
from layoutc.frontends.caffe.schema import GPUS
from layoutc.protos import Proto

_ROUNDING = 1e-3  # thirds are written as 0.3334


def gpu_shares(layers: Sequence[Proto]) -> dict[int, float]:
    """Troll splits each layer on its own. Here one split serves the net: that of most layers."""
    fields = [f"gpu_{gpu}_batch_proportion" for gpu in GPUS]
    splits = Counter(_split(layer) for layer in layers if any(map(layer.HasField, fields)))
    shares = dict(splits.most_common(1)[0][0]) if splits else {}
    spelled = ", ".join(f"{share:g} on GPU {gpu}" for gpu, share in shares.items())
    used = f"each batch is split for the whole net: {spelled}, and the rest on the CPU"
    used = used if shares else "the library has no default split"
    if len(splits) > 1:
        warnings.warn(f"the layers differ in gpu_N_batch_proportion; {used}", stacklevel=2)
    for layer in layers:
        if any(getattr(layer, f"gpu_{gpu}_depth_proportion") for gpu in GPUS):
            problem = (
                f"layer {layer.name!r} has a gpu_N_depth_proportion, but filters are not split"
            )
            warnings.warn(f"{layer.found_at}: {problem}; {used}", stacklevel=2)
            break
    return shares


def _split(layer: Proto) -> tuple[tuple[int, float], ...]:
    shares = [round(getattr(layer, f"gpu_{gpu}_batch_proportion"), 6) for gpu in GPUS]
    if not (min(shares) >= 0 and sum(shares) <= 1 + _ROUNDING):
        raise ModelError(
            f"{layer.found_at}: the gpu_N_batch_proportion of layer {layer.name!r} are {shares}. "
            "None may be negative, and they may add up to 1 at most."
        )
    return tuple((gpu, share) for gpu, share in enumerate(shares) if share)
