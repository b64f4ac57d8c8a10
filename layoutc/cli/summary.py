"""What `layoutc run` prints of its outputs."""

from collections.abc import Mapping

import numpy as np

from layoutc.data.saving import whole_shape
from layoutc.data.transform import Array
from layoutc.runtime.tensors import Range, Tensor


class Summary:
    """The type and range of each output, over all the batches that are added."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors
        self._extremes = {name: np.empty(0, tensor.dtype) for name, tensor in tensors.items()}
        self._shapes: dict[str, set[tuple[int, ...]]] = {name: set() for name in tensors}

    def add(self, outputs: Mapping[str, Array]) -> None:
        for name, array in outputs.items():
            self._shapes[name].add(whole_shape(self._tensors[name], array))
            if array.size:
                seen = np.append(self._extremes[name], [array.min(), array.max()])
                self._extremes[name] = np.array([seen.min(), seen.max()])

    def __str__(self) -> str:
        return "\n".join(
            f"{name}: {self._seen(name)}" + (f", from {x[0]:.6g} to {x[1]:.6g}" if x.size else "")
            for name, x in self._extremes.items()
        )

    def _seen(self, name: str) -> Tensor:
        axes = list(zip(*self._shapes[name], strict=True))
        low, high = tuple(map(min, axes)), tuple(map(max, axes))
        return Tensor(high, self._tensors[name].dtype, None, Range(low, high, ()))
