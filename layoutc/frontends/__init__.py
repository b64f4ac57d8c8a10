"""Reading models into the IR."""

import os
from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike
from onnx import ModelProto

from layoutc.errors import UsageError
from layoutc.frontends.caffe import read_caffe
from layoutc.frontends.dimensions import Given
from layoutc.frontends.files import Format, format_of
from layoutc.frontends.interface import Interface, interval_given, numbers_of
from layoutc.frontends.onnx import read_onnx
from layoutc.ir import Graph

__all__ = ["read"]


def read(
    model: str | os.PathLike[str] | ModelProto,
    *,
    weights: str | os.PathLike[str] | None = None,
    random_weights: bool = False,
    shapes: Given | None = None,
    usual: Given | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
) -> Graph:
    """Read an ONNX model, or a Caffe definition.

    A Caffe definition takes `weights`, a .caffemodel or HDF5 file, or `random_weights` for timing.

    `shapes` settles inputs' dimensions, by an input's name or by a dimension's. Each is a size, an
    inclusive pair of sizes or a `range`; a symbolic batch is 1 unless it is given. `usual` says in
    the same way which size of a range matters most for speed.

    `outputs` names the tensors to return in place of the model's own, and drops what they do not
    need. `inputs` names inner tensors to take as inputs, and drops what only led to them.
    `constants` gives inputs a value for good, so that what follows from it folds away. `bounds`
    gives the least and greatest value of an input from which the model computes a size.
    """
    fixed = {name: numbers_of(name, value) for name, value in (constants or {}).items()}
    limits = {name: interval_given(name, ends) for name, ends in (bounds or {}).items()}
    interface = Interface(
        dict(shapes or {}), _names(inputs), _names(outputs), fixed, dict(usual or {}), limits
    )
    if weights and random_weights:
        raise UsageError("give --weights or --random-weights, not both")
    if isinstance(model, ModelProto) or format_of(model) is Format.ONNX:
        if weights or random_weights:
            raise UsageError(
                "an ONNX model holds its own weights; --weights and --random-weights are for Caffe"
            )
        return read_onnx(model, interface)
    _check_caffe_roles(model, weights)
    return read_caffe(model, weights, random_weights, interface)


def _names(given: Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) and given else list(dict.fromkeys(given or ()))


def _check_caffe_roles(
    model: str | os.PathLike[str], weights: str | os.PathLike[str] | None
) -> None:
    definition = format_of(model)
    if weights and format_of(weights) is Format.PROTOTXT:
        if definition is Format.PROTOTXT:
            raise UsageError(f"{weights} is text, but --weights takes a .caffemodel or HDF5 file")
        raise UsageError(
            f"the arguments are swapped: {model} holds the weights. "
            f"Compile {weights} with --weights {model}"
        )
    if definition is Format.HDF5:
        raise UsageError(
            f"{model} is an HDF5 file, not a definition. "
            f"If it holds Caffe weights, compile their prototxt with --weights {model}"
        )
