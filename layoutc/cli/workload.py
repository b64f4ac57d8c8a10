"""The inputs that `layoutc bench` times a library on."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from layoutc.data.arrays import mapped
from layoutc.errors import UsageError
from layoutc.insight.ranges import At, Ranges
from layoutc.ir import Array, Shape, Size, Symbol
from layoutc.ir.binding import Binding, bound
from layoutc.ir.sizes import usual
from layoutc.ir.text import size_from_text
from layoutc.ops.axes import replace_at
from layoutc.runtime.manifest import EntryRecord, KernelRecord, Manifest
from layoutc.runtime.signature import Signature
from layoutc.runtime.tensors import Tensor
from layoutc.runtime.timing import seeded


@dataclass(frozen=True)
class Workload:
    """Inputs for a library, with the plan and the run-time sizes that they get."""

    inputs: Mapping[str, Array]
    batch: int
    entry: EntryRecord
    ranges: Ranges
    sizes: Binding

    @classmethod
    def of(
        cls, manifest: Manifest, batch: int | None, at: At, files: Mapping[str, str]
    ) -> "Workload":
        """Inputs that no file gives are seeded."""
        arrays = {name: mapped(Path(path)) for name, path in files.items()}
        at = {**at, **{name: array.shape for name, array in arrays.items()}}
        *earlier, last = manifest.entries if manifest.why_fixed else manifest.entries[:1]
        for entry in earlier:
            with suppress(UsageError):  # as in a run, the first entry that accepts the sizes
                return cls._at(manifest, entry, batch, at, arrays)
        return cls._at(manifest, last, batch, at, arrays)

    @classmethod
    def _at(
        cls,
        manifest: Manifest,
        entry: EntryRecord,
        batch: int | None,
        at: At,
        arrays: Mapping[str, Array],
    ) -> "Workload":
        ranges, at = Ranges.of_entry(entry), dict(at)
        axes = {k: x.batch_axis for k, x in entry.inputs.items() if x.batch_axis is not None}
        for name in (name for name in axes if axes[name] < len(at.get(name, ()))):
            if (batch := batch or at[name][axes[name]]) != at[name][axes[name]] or not batch:
                raise UsageError(f"input {name!r} cannot have {at[name][axes[name]]} samples here")
            at[name] = replace_at(at[name], axes[name], entry.batch)
        first: Shape = next((shape for shape in ranges.inputs.values() if shape), (1,))
        if batch and not axes and isinstance(first[0], Size):  # the batch is a run-time size
            at[first[0].symbols[0].name], batch = (batch,), None
        batch = Signature.of(manifest).at_batch(batch or entry.batch).batch
        sizes = ranges.at(at)
        shapes = ranges.shapes(sizes)
        shapes |= {name: replace_at(shapes[name], axis, batch) for name, axis in axes.items()}
        inputs = seeded({name: Tensor(shapes[name], x.dtype) for name, x in entry.inputs.items()})
        return cls(inputs | dict(arrays), batch, entry, ranges, sizes)

    def described(self) -> list[str]:
        at = f"at {self.ranges.spelled(self.sizes)}"
        return [*self.ranges.described(), at] if self.sizes else []

    def record(self) -> dict[str, object]:
        return {"at": self.ranges.by_name(self.sizes)} if self.sizes else {}

    def resized(self, kernel: KernelRecord) -> KernelRecord:
        """With its work at these sizes. Those that depend on data count as usual."""
        symbols = {name: Symbol(name, *x) for name, x in (self.entry.sizes or {}).items()}

        def value(formula: str | None, otherwise: int) -> int:
            size = size_from_text(formula, symbols) if formula else otherwise
            return usual(bound(size, self.sizes))

        flops = value(kernel.flops_formula, kernel.flops)
        return replace(kernel, flops=flops, nbytes=value(kernel.nbytes_formula, kernel.nbytes))
