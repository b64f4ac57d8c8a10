"""From a file to a ModelProto."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from layoutc.errors import ModelError
from layoutc.frontends.files import read_model_file
from layoutc.frontends.onnx.external_data import load_external_data


def load_model(path: str | os.PathLike[str]) -> onnx.ModelProto:
    load_external_data(model := parse_model(path), Path(path))
    return model


def parse_model(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """Without its external data."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(read_model_file(path))
    except DecodeError:
        model.Clear()
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError(
            f"{path} is not an ONNX model, or is cut short. Export or download it again."
        )
    return model
