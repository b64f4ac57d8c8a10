"""Settling the shapes of a model's inputs."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from layoutc.building.network import Network
from layoutc.errors import ModelError, UsageError
from layoutc.frontends.dimensions import (
    Declared,
    Extent,
    Given,
    evaluated,
    extent_of,
    is_list,
    is_named,
    names_in,
    spell,
)
from layoutc.ir import Shape, sizes
from layoutc.ir.sizes import Size

Place = str | tuple[str, int]  # a dimension's name, or else an input and one of its axes


@dataclass
class Settings:
    """What a caller gave under one option, sorted into inputs' shapes and single dimensions."""

    shapes: dict[str, tuple[Extent, ...]] = field(default_factory=dict)
    places: dict[Place, Extent] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Given, declared: Mapping[str, Declared], what: str) -> "Settings":
        own = cls()
        names = [x for shape in declared.values() for x in shape or () if is_named(x)]
        names += [inner for name in names for inner in names_in(str(name))]
        for key, value in given.items():
            if key in declared:
                own.shapes[key] = _extents(value, declared[key], f"the {what} of {key!r}")
            elif key in names:
                (value,) = value if is_list(value) and len(value) == 1 else (value,)  # type: ignore[arg-type, misc]
                own.places[key] = extent_of(value, f"the dimension {key!r}")
            else:
                known = f"the model's inputs are {_listed(declared)}"
                known += f", and its named dimensions are {_listed(names)}" if names else ""
                raise UsageError(f"a {what} is given for {key!r}, but {known}")
        by_name = set(own.places)
        for name, shape in own.shapes.items():
            for axis, extent in enumerate(shape):
                place = _place(declared, name, axis)
                earlier = own.places.get(place, extent)
                # Fixed shapes may overrule a name that the exporter gave to unequal dimensions.
                is_strict = place in by_name or range in (type(earlier), type(extent))
                if earlier != extent and is_strict and Size not in (type(earlier), type(extent)):
                    raise UsageError(
                        f"the dimension {place!r} is given as {spell([earlier])}, and as "
                        f"{spell([extent])} in the {what} of {name!r}. It is one size for all "
                        "the inputs that name it."
                    )
                own.places[place] = extent
        return own


class Dimensions:
    """Gives each dimension its size. A range becomes a symbol of the network, once for a name."""

    def __init__(
        self, net: Network, declared: Mapping[str, Declared], given: Given, usual: Given
    ) -> None:
        self._net, self._declared = net, declared
        self._given = Settings.of(given, declared, "shape")
        self._usual = Settings.of(usual, declared, "usual size").places
        self._batches = {shape[0] for shape in declared.values() if shape}
        self._made: dict[Place | Size, int] = {}

    def shapes(self, needed: Collection[str]) -> dict[str, Shape]:
        """A given shape wins, and settles its names for the other inputs. A free batch is 1."""
        found = {name: self._shape(name) for name in needed}
        if unsettled := {name: x for name, x in found.items() if x is None or None in x}:
            raise ModelError(self._request(unsettled))
        return {name: tuple(x for x in own or () if x is not None) for name, own in found.items()}

    def _shape(self, name: str) -> list[int | None] | None:
        if (given := self._given.shapes.get(name)) is not None:
            return [self._size(_place(self._declared, name, a), x) for a, x in enumerate(given)]
        if (declared := self._declared[name]) is None:
            return None
        return [self._declared_size(name, axis, size) for axis, size in enumerate(declared)]

    def _declared_size(self, name: str, axis: int, size: int | str) -> int | None:
        if not isinstance(size, str):
            return self._size((name, axis), size)
        if is_named(size):
            return self._named(size)
        if axis > 0:
            return None
        alike = (x for x in self._given.shapes if size and (self._declared[x] or ())[:1] == (size,))
        return next((self._size((x, 0), self._given.shapes[x][0]) for x in alike), 1)

    def _named(self, name: str) -> int | None:
        if name in self._given.places:
            return self._size(name, self._given.places[name])
        operands = {x: size for x in names_in(name) if (size := self._named(x)) is not None}
        derived = evaluated(name, operands)
        if derived is not None and sizes.highest(derived) >= 0:
            return self._like(derived, name, key=name) if isinstance(derived, Size) else derived
        return 1 if name in self._batches else None

    def _size(self, place: Place, extent: Extent) -> int:
        """An extent that is a `Size` comes from an earlier reading, and is shared by its form."""
        if isinstance(extent, Size):
            return self._like(extent, place, key=extent)
        values = extent if isinstance(extent, range) else range(extent, extent + 1)
        return self._within(values, place, key=place)

    def _like(self, size: Size, place: Place, key: Place | Size) -> int:
        """A run gives an input's sizes, so one that derives from others needs its own symbol."""
        step = sizes.known_divisor(size - size.terms.get((), 0))
        values = range(sizes.lowest(size), sizes.highest(size) + 1, step)
        values = values[max(0, -(values.start // step)) :]
        return self._within(values, place, key, max(sizes.usual(size), values[0]))

    def _within(
        self, values: range, place: Place, key: Place | Size, default: int | None = None
    ) -> int:
        usual = self._usual.get(place, default)
        if isinstance(usual, range) or (usual is not None and usual not in values):
            where = repr(place) if isinstance(place, str) else f"axis {place[1]} of {place[0]!r}"
            raise UsageError(
                f"the usual size of {where} must be one of its sizes, "
                f"{spell([values if values[1:] else values[0]])}, not {spell([usual])}"
            )
        if not values[1:]:
            return values[0]
        if key not in self._made:
            name = place if isinstance(place, str) else f"{place[0]}_{place[1]}"
            step, low, high = values.step, values[0], values[-1]
            usual = None if usual is None else usual // step
            symbol = self._net.symbol(name, low // step, high // step, usual)
            self._made[key] = step * symbol.size + low % step
        return self._made[key]

    def _request(self, unsettled: Mapping[str, Sequence[int | None] | None]) -> str:
        """The flags to type. Where inputs share their free dimensions, those go by name."""
        free = [
            (self._declared[name] or ())[axis] if own else ""
            for name, own in unsettled.items()
            for axis, size in enumerate(own or [None])
            if size is None
        ]
        if len(unsettled) == 1 or not all(map(is_named, free)):
            return "\n".join(self._request_for(name, own) for name, own in unsettled.items())
        operands = (x for name in map(str, free) for x in names_in(name) or [name])
        names = [name for name in dict.fromkeys(operands) if self._named(name) is None]
        flags = (_flag(x, [_likely_range(x)]) for x in names or dict.fromkeys(map(str, free)))
        return (
            f"input {next(iter(unsettled))!r} and {len(unsettled) - 1} more have no fixed shape. "
            f"Give each free dimension a size or a range, such as {' '.join(flags)}"
        )

    def _request_for(self, name: str, settled: Sequence[int | None] | None) -> str:
        declared = self._declared[name]
        own = (1, 3, None, None) if settled is None else settled
        names = declared or ("",) * len(own)
        is_image = len(own) >= 4
        fixed = [224 if size is None else sizes.usual(size) for size in own]
        ranged = [
            _likely_range(str(label), is_image) if size is None else sizes.usual(size)
            for label, size in zip(names, own, strict=True)
        ]
        return (
            f"input {name!r} has no fixed shape ({spell(declared)}). Give one, such as "
            f"{_flag(name, fixed)}, or ranges, such as {_flag(name, ranged)}"
        )


def free_batch_axes(declared: Mapping[str, Declared]) -> dict[str, int]:
    """Where the inputs have a batch of any size: a symbolic first dimension, or its symbol."""
    firsts = {name: sizes[0] if sizes else "" for name, sizes in declared.items() if sizes != ()}
    symbols = {name: first for name, first in firsts.items() if isinstance(first, str)}
    batch = next(iter(symbols.values()), "")
    named = {k: x.index(batch) for k, x in declared.items() if is_named(batch) and x and batch in x}
    return dict.fromkeys(symbols, 0) | named


def _place(declared: Mapping[str, Declared], name: str, axis: int) -> Place:
    size = shape[axis] if (shape := declared[name]) else ""
    return str(size) if is_named(size) else (name, axis)


def _extents(given: object, declared: Declared, what: str) -> tuple[Extent, ...]:
    if not is_list(given):
        raise UsageError(f"{what} must have an entry for each axis, not be {given!r}")
    extents = tuple(extent_of(size, what) for size in given)  # type: ignore[attr-defined]
    if declared is not None and len(declared) != len(extents):
        raise UsageError(
            f"the input has {len(declared)} dimensions ({spell(declared)}), "
            f"but {what} has {len(extents)}"
        )
    return extents


def _likely_range(name: str, is_image: bool = False) -> range:
    if "past" in name.lower():
        return range(513)
    return range(32, 1025) if is_image else range(1, 513)


def _flag(name: str, extents: Sequence[Extent]) -> str:
    return "--shape " + shlex.quote(f"{name}={spell(extents, 'x')}")


def _listed(names: Collection[object]) -> str:
    return ", ".join(map(repr, dict.fromkeys(names)))
