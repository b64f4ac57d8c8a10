"""The ONNX frontend."""

from layoutc.frontends.onnx.importer import import_model
from layoutc.frontends.onnx.loader import load_model

__all__ = ["import_model", "load_model"]
