"""The arrays in which shapes go to a library and come back."""

import math
from collections.abc import Mapping
from typing import Any

import cffi

from layoutc.errors import UsageError
from layoutc.runtime.tensors import Operand, Tensor


class ShapeArrays:
    """`inputs` and `outputs` are what the C functions take. They serve one run at a time."""

    def __init__(
        self, ffi: cffi.FFI, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
    ) -> None:
        self._given, self._reported = (
            {name: (x, ffi.new("int64_t[]", len(x.shape))) for name, x in side.items()}
            for side in (inputs, outputs)
        )
        self.inputs, self.outputs = (
            ffi.new("int64_t *[]", [sizes for _, sizes in side.values()])
            for side in (self._given, self._reported)
        )

    def write(self, operands: Mapping[str, Operand]) -> dict[str, Tensor]:
        """Gives the inputs' types in this run."""
        tensors = {}
        for name, (tensor, sizes) in self._given.items():
            shape = operands[name].shape
            if len(shape) != len(sizes):
                given = Tensor(shape, operands[name].dtype)
                raise UsageError(f"input {name!r} must be {tensor}, not {given}. Reshape it.")
            sizes[0 : len(shape)] = shape
            tensors[name] = Tensor(shape, tensor.dtype)
        return tensors

    def read(self) -> dict[str, Tensor]:
        return {name: Tensor(tuple(sizes), x.dtype) for name, (x, sizes) in self._reported.items()}

    def trimmed(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """What a run wrote of arrays that had room for the most."""
        return {
            name: results[name].reshape(-1)[: math.prod(x.shape)].reshape(x.shape).copy()
            for name, x in self.read().items()
        }
