"""Settling the shapes of a model's inputs."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral

from layoutc.errors import ModelError, UsageError
from layoutc.ir import Shape

# Each dimension is a size, or a symbol, which may be ""; None when even the rank is unknown.
Declared = tuple[int | str, ...] | None


def resolve_shapes(
    declared: Mapping[str, Declared],
    given: Mapping[str, Sequence[int]],
    needed: Collection[str] | None = None,
) -> dict[str, Shape]:
    """A given shape wins, and fixes its symbols for the other inputs. A free batch is 1.

    Only the `needed` inputs, by default all, must have a shape and are returned.
    """
    needed = declared if needed is None else needed
    symbols = {x[0]: 1 for x in declared.values() if x and isinstance(x[0], str) and x[0]}
    for name, shape in given.items():
        _check_given(name, shape, declared)
        pairs = zip(declared[name] or (), shape, strict=False)
        symbols |= {size: int(number) for size, number in pairs if isinstance(size, str) and size}

    shapes = {name: tuple(map(int, shape)) for name, shape in given.items()}
    unsettled = []
    for name, sizes in declared.items():
        if name in shapes or name not in needed:
            continue
        settled = [
            size if isinstance(size, int) else symbols.get(size, 1 if axis == 0 else None)
            for axis, size in enumerate(sizes or ())
        ]
        shapes[name] = tuple(size for size in settled if size is not None)
        if sizes is None or None in settled:
            example = "x".join(str(size or 224) for size in settled) or "1x3x224x224"
            unsettled.append(
                f"input {name!r} has no fixed shape ({spell(sizes)}). "
                f"Give one, such as --shape {name}={example}"
            )
    if unsettled:
        raise ModelError("\n".join(unsettled))
    return {name: shapes[name] for name in needed}


def free_batch_axes(declared: Mapping[str, Declared]) -> dict[str, int]:
    """Where the inputs have a batch of any size: a symbolic first dimension, or its symbol."""
    firsts = {name: sizes[0] if sizes else "" for name, sizes in declared.items() if sizes != ()}
    symbols = {name: first for name, first in firsts.items() if isinstance(first, str)}
    batch = next(iter(symbols.values()), "")
    named = {name: x.index(batch) for name, x in declared.items() if batch and x and batch in x}
    return dict.fromkeys(symbols, 0) | named


def _check_given(name: str, shape: Sequence[int], declared: Mapping[str, Declared]) -> None:
    if name not in declared:
        known = ", ".join(map(repr, declared))
        raise UsageError(f"a shape is given for {name!r}, but the model's inputs are {known}")
    if not all(isinstance(size, Integral) and size > 0 for size in shape):
        raise UsageError(f"the shape of {name!r} must be positive integers, not {tuple(shape)}")
    sizes = declared[name]
    if sizes is not None and len(sizes) != len(shape):
        raise UsageError(
            f"input {name!r} has {len(sizes)} dimensions ({spell(sizes)}), "
            f"but the shape given has {len(shape)}"
        )


def spell(sizes: Declared) -> str:
    return "rank unknown" if sizes is None else " x ".join(str(size) or "?" for size in sizes)
