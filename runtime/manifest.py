"""Recognising a compiled library without running any of its code."""

import json
import mmap
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from layoutc.errors import ModelError
from layoutc.runtime.abi import ABI_VERSION, MANIFEST_SECTION
from layoutc.runtime.tensors import Range, Tensor

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_FILE_HEADER = struct.Struct("<40xQ10xHHH")  # section table: offset, entry size, count, names
_SECTION_HEADER = struct.Struct("<I20xQQ")  # name, offset, size


@dataclass(frozen=True)
class KernelRecord:
    """One node of the graph, which runs as so many consecutive `steps`."""

    sources: list[str]
    algorithm: str
    signature: str
    steps: int
    flops: int
    weight_bytes: int
    nbytes: int  # of all its operands, weights included
    # With run-time sizes those two are for the usual size, and these give them as IR text would.
    flops_formula: str | None = None
    nbytes_formula: str | None = None


@dataclass(frozen=True)
class EntryRecord:
    """An entry point: the plan for one batch size, or one function of a library that trains."""

    name: str
    batch: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    kernels: list[KernelRecord]
    sizes: dict[str, list[int]] | None = None  # by name: the lowest, the highest and the usual
    outputs_follow_data: bool = False
    guards: Sequence[Any] = ()  # each two sizes as IR text with a relation between, and a problem


@dataclass(frozen=True)
class Manifest:
    """What a library says of itself, in a section of its file."""

    prefix: str
    target: str
    architecture: str
    entries: list[EntryRecord]
    why_fixed: str | None
    gpu_shares: dict[int, float]
    digest: str  # alike for libraries of one model
    state: dict[str, tuple[Tensor, int]]  # with their offsets
    layoutc_version: str | None  # the first libraries of ABI 1 do not tell
    variants: int  # each for another CPU, with kernels of its own and the same tensors

    @property
    def is_sized(self) -> bool:
        return self.entries[0].sizes is not None

    @property
    def is_cuda(self) -> bool:
        return self.target.startswith("cuda")

    @property
    def is_placed(self) -> bool:
        """Whether it runs on the CPU and GPUs together."""
        return "+cuda" in self.target


def read_manifest(path: Path, variant: int = 0) -> Manifest:
    try:
        texts = [text for text in read_section(path, MANIFEST_SECTION).split(b"\0") if text]
        manifest = json.loads(texts[variant])
        name, version = str(manifest["name"]), int(manifest["abi"])
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (LookupError, TypeError, ValueError, struct.error):
        raise ModelError(
            f"{path} is not a layoutc library, or is cut short. Make one with `layoutc compile`."
        ) from None
    if version > ABI_VERSION:
        raise ModelError(
            f"{path} was compiled by a newer layoutc (ABI {version}). Upgrade this one."
        )
    state = {
        label: (Tensor(tuple(shape), np.dtype(dtype)), offset)
        for label, (dtype, shape, offset) in manifest["state"].items()
    }
    return Manifest(
        name,
        manifest["target"],
        manifest["architecture"],
        list(map(_entry, manifest["entries"])),
        manifest["why_fixed"],
        dict(manifest["gpu_shares"]),
        manifest["digest"],
        state,
        manifest.get("layoutc_version"),
        len(texts),
    )


def read_section(path: Path, name: str) -> bytes:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        return _section(image, name)


def _entry(record: dict[str, Any]) -> EntryRecord:
    def tensors(side: str) -> dict[str, Tensor]:
        ranges = {k: Range(*map(tuple, x)) for k, x in record.get(f"ranges_of_{side}", {}).items()}
        return {
            name: Tensor(tuple(shape), np.dtype(dtype), axis, ranges.get(name))
            for name, (dtype, shape, axis) in record[side].items()
        }

    return EntryRecord(
        record["name"],
        record["batch"],
        tensors("inputs"),
        tensors("outputs"),
        [KernelRecord(**kernel) for kernel in record["kernels"]],
        record.get("sizes"),
        record.get("outputs_follow_data", False),
        record.get("guards", ()),
    )


def _section(image: mmap.mmap, wanted: str) -> bytes:
    """The section table comes last in the file, so one that is cut short fails here."""
    if image[: len(_ELF64_LITTLE_ENDIAN)] != _ELF64_LITTLE_ENDIAN:
        raise ValueError("not ELF")
    table, entry_size, count, names_at = _FILE_HEADER.unpack_from(image)
    if table + count * entry_size > len(image):
        raise ValueError("cut short")
    sections = [_SECTION_HEADER.unpack_from(image, table + at * entry_size) for at in range(count)]
    _, names, _ = sections[names_at]
    for name, offset, size in sections:
        if image[names + name : image.find(b"\0", names + name)] == wanted.encode():
            return image[offset : offset + size]
    raise KeyError(wanted)
