"""What a library takes and gives, at any batch size."""

from collections.abc import Mapping
from dataclasses import dataclass

from layoutc.errors import UsageError
from layoutc.runtime.manifest import Manifest
from layoutc.runtime.tensors import Operand, Tensor, resized


@dataclass(frozen=True)
class Signature:
    """A library's inputs and outputs at one batch size. `why_fixed` says why it takes no other."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    batch: int
    why_fixed: str | None

    @classmethod
    def of(cls, manifest: Manifest) -> "Signature":
        """At the batch size of the first plan."""
        first = manifest.entries[0]
        return cls(first.inputs, first.outputs, first.batch, manifest.why_fixed)

    def at_batch(self, batch: int) -> "Signature":
        if batch == self.batch:
            return self
        if self.why_fixed:
            raise UsageError(f"the batch size must be {self.batch}, since {self.why_fixed}")
        inputs, outputs = (resized(side, self.batch, batch) for side in (self.inputs, self.outputs))
        return Signature(inputs, outputs, batch, None)

    def batch_of(self, inputs: Mapping[str, Operand]) -> int:
        """By the first input that has a batch. An empty one is left for its own check to refuse."""
        for name, tensor in self.inputs.items():
            if (axis := tensor.batch_axis) is not None:
                shape = inputs[name].shape
                return shape[axis] if axis < len(shape) and shape[axis] else self.batch
        return self.batch

    def require_names(self, inputs: object) -> None:
        if not isinstance(inputs, Mapping) or inputs.keys() != self.inputs.keys():
            wanted = ", ".join(f"{name!r} ({tensor})" for name, tensor in self.inputs.items())
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise UsageError(
                f"the model takes these inputs, by name: {wanted}. It was given {given}."
            )
