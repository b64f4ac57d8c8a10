"""Options that several commands have."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from layoutc.errors import UsageError

if TYPE_CHECKING:
    from layoutc.placement.request import PlacementRequest

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Inputs = Annotated[
    list[str] | None, typer.Option(metavar="NAME=FILE.npy", help="One for each input.")
]
Library = Annotated[Path, typer.Argument(metavar="LIB.so", help="A compiled library.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Threads to run on. By default, one for each CPU.")
]
Sizes = Annotated[
    list[str] | None,
    typer.Option(
        "--at",
        metavar="NAME=1x3x320x320",
        help="A size within the ranges, of an input or a dimension. May be repeated.",
    ),
]
Device = Annotated[int, typer.Option(min=0, help="The GPU to run a CUDA library on.")]
Place = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LAYER=SPLIT",
        help="Where layers run, such as conv*=cuda:0=0.6 (the rest on the CPU) or "
        "fc6=depth:cuda:0,cuda:1. May be repeated.",
    ),
]
PlaceAmong = Annotated[
    str | None,
    typer.Option(
        "--devices",
        metavar="auto|cpu,cuda:0,cuda:1",
        help="Choose each layer's split among this machine's devices, or among these.",
    ),
]

_PLACED = re.compile(r"(.+?)\s*=\s*((?:batch:|depth:)?\s*(?:cpu|cuda).*)", re.IGNORECASE)
_EXTENT = re.compile(r"([0-9]{1,18})(?:\.\.([0-9]{1,18})(?::([1-9][0-9]{0,17}))?)?")


def by_name(flag: str, settings: Sequence[str], inputs: Sequence[str] = ()) -> dict[str, str]:
    """Parse a repeated NAME=VALUE option. If there is only one input, its name may be left out."""
    parsed = {}
    for setting in settings:
        # A name may hold "=", and so may a path, so known names are tried first.
        known = [name for name in inputs if setting.startswith(f"{name}=")]
        name = max(known, key=len) if known else setting.rpartition("=")[0]
        value = setting.removeprefix(f"{name}=")
        if not name and len(inputs) != 1:
            raise UsageError(f"{flag} takes NAME=VALUE, not {setting!r}")
        name = name or inputs[0]
        if name in parsed:
            raise UsageError(f"{flag} is given twice for {name!r}")
        parsed[name] = value
    return parsed


def placement_request(place: Sequence[str] | None, devices: str | None) -> "PlacementRequest":
    from layoutc.placement.request import PlacementRequest

    splits: dict[str, str] = {}
    for setting in place or ():
        if not (match := _PLACED.fullmatch(setting)):
            raise UsageError(f"--place takes such as conv1=cuda:0=0.6, not {setting!r}")
        splits.pop(match[1], None)  # the last one counts
        splits[match[1]] = match[2]
    return PlacementRequest.parsed(splits, devices)


def sizes_of(flag: str, text: str, example: str) -> tuple[int, ...]:
    sizes = extents_of(flag, text, example)
    if any(isinstance(size, range) for size in sizes):
        raise UsageError(f"{flag} takes sizes such as {example} and no ranges, not {text!r}")
    return tuple(size for size in sizes if isinstance(size, int))


def extents_of(flag: str, text: str, example: str) -> tuple[int | range, ...]:
    """Sizes and inclusive ranges, which may have a step: 1x3x32..960x32..960:32."""
    extents: list[int | range] = []
    tight = re.sub(r"\s*(\.\.|:)\s*", r"\1", " ".join(text.strip("()[] ").split()))
    for word in re.split(r" ?[xX\u00d7,] ?| ", tight):
        if not (match := _EXTENT.fullmatch(word)):
            raise UsageError(f"{flag} takes sizes such as {example}, not {text!r}")
        low, high, step = match.groups()
        extents.append(range(int(low), int(high) + 1, int(step or 1)) if high else int(low))
    return tuple(extents)


def sizes_by_name(flag: str, settings: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    """Inputs' shapes, or single dimensions' sizes."""
    given = by_name(flag, settings or ())
    return {name: sizes_of(flag, text, "1x3x224x224") for name, text in given.items()}
