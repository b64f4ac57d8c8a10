"""The ONNX frontend. Importing a module of converters registers them."""

from layoutc.frontends.onnx import arithmetic, layers, movement
from layoutc.frontends.onnx.importer import import_model
from layoutc.frontends.onnx.loader import load_model

__all__ = ["arithmetic", "import_model", "layers", "load_model", "movement"]
