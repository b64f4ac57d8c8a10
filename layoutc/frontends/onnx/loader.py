"""From a file to a ModelProto."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from layoutc.errors import ModelError
from layoutc.frontends.files import read_model_file


def load_model(path: str | os.PathLike[str]) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(read_model_file(path))
    except DecodeError:
        model.Clear()
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError(
            f"{path} is not an ONNX model, or is cut short. Export or download it again."
        )
    try:
        onnx.load_external_data_for_model(model, str(Path(path).parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ModelError(
            f"cannot read the external weights of {path}, which must lie in its folder: {error}"
        ) from None
    return model
