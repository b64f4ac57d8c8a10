"""A library whose entry points share state."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutc.runtime.abi import STATE_FUNCTIONS
from layoutc.runtime.model import Model
from layoutc.runtime.tensors import RunContext


class Stateful(Model):
    """A loaded library that trains. Its state holds nothing in particular until it is written."""

    def __init__(self, path: str | os.PathLike[str], threads: int | None, device: int) -> None:
        super().__init__(path, threads=threads, device=device)
        self._require_native()
        name = self._manifest.prefix
        self._declare(f"""
            int {name}_call(void *, int32_t, void **, void **);
            int {name}_transfer(void *, int64_t, void *, int64_t, int32_t);
            uintptr_t {name}_state_address(void *);
        """)
        self._call, self._move, self._state_address = (
            getattr(self._library, f"{name}_{x}") for x in STATE_FUNCTIONS
        )
        self.entries = {entry.name: entry for entry in self._manifest.entries}
        self._numbers = {name: number for number, name in enumerate(self.entries)}
        self.state = {label: tensor for label, (tensor, _) in self._manifest.state.items()}

    def call(self, name: str, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Inputs that the entry point does not take are ignored."""
        entry, place = self.entries[name], RunContext(self._device, 0)
        read = [place.input(label, inputs[label], x) for label, x in entry.inputs.items()]
        results = {label: np.empty(x.shape, x.dtype) for label, x in entry.outputs.items()}
        pointers = self._pointers(read), self._pointers(results.values())
        self._check(self._call(self._created(), self._numbers[name], *pointers))
        return results

    def read(self, name: str, into: NDArray[Any] | None = None) -> NDArray[Any]:
        tensor = self.state[name]
        array = np.empty(tensor.shape, tensor.dtype) if into is None else into
        RunContext(None, 0).output(name, array, tensor)
        self._transfer(name, array, into_state=False)
        return array

    def write(self, name: str, array: NDArray[Any]) -> None:
        checked = RunContext(None, 0).input(name, array, self.state[name])
        self._transfer(name, checked, into_state=True)

    def address(self, name: str) -> int:
        """On its device."""
        _, offset = self._manifest.state[name]
        return int(self._state_address(self._created())) + offset

    def _transfer(self, name: str, array: Any, into_state: bool) -> None:
        _, offset = self._manifest.state[name]
        (pointer,) = self._pointers([array])
        self._check(self._move(self._created(), offset, pointer, array.nbytes, into_state))
