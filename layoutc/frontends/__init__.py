"""Reading models into the IR."""

import os
from collections.abc import Mapping, Sequence

from onnx import ModelProto

from layoutc.frontends.onnx import import_model, load_model
from layoutc.ir import Graph

__all__ = ["read"]


def read(
    model: str | os.PathLike[str] | ModelProto,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """Read an ONNX model.

    `shapes` fixes inputs' dimensions; a symbolic batch is 1 unless it is given. `outputs` names
    the tensors to return in place of the model's own, and drops what they do not need.
    """
    proto = model if isinstance(model, ModelProto) else load_model(model)
    return import_model(proto, shapes or {}, outputs)
