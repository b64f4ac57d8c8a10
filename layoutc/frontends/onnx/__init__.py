"""The ONNX frontend."""

import os

from onnx import ModelProto

from layoutc.frontends.interface import Interface
from layoutc.frontends.model_graph import ModelGraph
from layoutc.frontends.onnx.cutting import declare_inputs
from layoutc.frontends.onnx.importer import import_model, require_text
from layoutc.frontends.onnx.loader import load_model


def read_onnx(model: str | os.PathLike[str] | ModelProto, interface: Interface) -> ModelGraph:
    proto = model if isinstance(model, ModelProto) else load_model(model)
    require_text(proto)
    return import_model(proto, *declare_inputs(proto, interface))
