"""The inputs and outputs that a caller asks of a model, whatever its format."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from layoutc.building.intervals import Interval
from layoutc.building.network import Network
from layoutc.errors import UsageError
from layoutc.frontends.dimensions import Declared, Given, spell
from layoutc.frontends.shapes import Dimensions
from layoutc.ir import Array, DType, Shape
from layoutc.ir.sizes import is_fixed


@dataclass(frozen=True)
class Interface:
    """Where a model is cut, and which shapes and values its inputs get. See `layoutc.read`."""

    shapes: Given = field(default_factory=dict)
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    constants: Mapping[str, Array] = field(default_factory=dict)
    usual: Given = field(default_factory=dict)
    bounds: Mapping[str, Interval] = field(default_factory=dict)

    def with_shapes(self, shapes: Given) -> "Interface":
        """They come last, so that they decide the symbols that they share with others."""
        others = {name: shape for name, shape in self.shapes.items() if name not in shapes}
        return replace(self, shapes={**others, **shapes})

    def without_bounds(self, names: Collection[str]) -> "Interface":
        return replace(self, bounds={x: y for x, y in self.bounds.items() if x not in names})

    def up_to(self, tensors: Sequence[str]) -> "Interface":
        """Of the part of the model that computes these inner tensors."""
        shapes = {name: x for name, x in self.shapes.items() if name not in tensors}
        constants = {name: x for name, x in self.constants.items() if name not in tensors}
        usual = {name: x for name, x in self.usual.items() if name not in tensors}
        bounds = {name: x for name, x in self.bounds.items() if name not in tensors}
        return Interface(shapes, outputs=tensors, constants=constants, usual=usual, bounds=bounds)

    def input_shapes(
        self, net: Network, declared: Mapping[str, Declared], needed: Collection[str]
    ) -> dict[str, Shape]:
        """Of the `needed` inputs. A constant that has all its axes gives its own shape."""
        declared, given = dict(declared), {}
        if unknown := [name for name in self.bounds if name not in declared]:
            raise UsageError(
                f"a bound is given for {unknown[0]!r}, but the model's inputs are "
                f"{', '.join(map(repr, declared))}. Name an inner tensor in --inputs too."
            )
        for name, array in self.constants.items():
            if name not in declared:
                raise UsageError(
                    f"a constant is given for {name!r}, but the model's inputs are "
                    f"{', '.join(map(repr, declared))}. Name an inner tensor in --inputs too."
                )
            sizes = declared[name]
            if name in self.shapes or (sizes is not None and len(sizes) != array.ndim):
                continue
            pairs = zip(sizes or (), array.shape, strict=False)
            if any(isinstance(size, int) and size != own for size, own in pairs):
                raise _misfit(name, array, sizes)
            if array.size:
                given[name] = array.shape
            else:
                declared[name] = array.shape
        return Dimensions(net, declared, {**given, **self.shapes}, self.usual).shapes(needed)

    def constant(self, name: str, shape: Shape, dtype: DType) -> Array:
        """One number fills the shape, and a flat list is read in row-major order.

        Where the shape has a range, only one number will do, and it is left to be broadcast.
        """
        given = self.constants[name]
        with np.errstate(all="ignore"):
            array = given.astype(dtype.numpy)
        is_kept = np.isfinite(array) == np.isfinite(given) if dtype.is_float else array == given
        if not np.all(is_kept):
            raise UsageError(f"input {name!r} is {dtype.numpy}, and cannot be {given[~is_kept][0]}")
        if not array.ndim:
            return np.broadcast_to(array, shape) if is_fixed(*shape) else array
        if not is_fixed(*shape) or array.shape not in (shape, (np.prod(shape),)):
            raise _misfit(name, array, shape)
        return array.reshape(shape)


def numbers_of(name: str, value: ArrayLike) -> Array:
    """A copy, so that the caller may go on to change the array."""
    problem = UsageError(f"the constant for {name!r} must be a number or an array of numbers")
    try:
        array = np.array(value)
    except ValueError:
        raise problem from None
    if array.dtype.kind not in "biuf":
        raise problem
    return array


def interval_given(name: str, ends: Sequence[float]) -> Interval:
    problem = UsageError(f"the bound for {name!r} must be two finite numbers, the lower first")
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        raise problem from None
    if isinstance(ends, str) or not -np.inf < low <= high < np.inf:
        raise problem
    return low, high


def refuse_unread(names: Sequence[str]) -> None:
    """An input beside or after the outputs would leave the whole model before it in place."""
    if names:
        listed = ", ".join(map(repr, names))
        raise UsageError(f"no output depends on {listed}. Take it out of --inputs.")


def _misfit(name: str, array: Array, sizes: Declared) -> UsageError:
    return UsageError(
        f"input {name!r} has shape ({spell(sizes)}), and its constant has ({spell(array.shape)})"
    )
