"""From a ModelProto to a file."""

import math
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

from layoutc.atomic import replacing
from layoutc.protos import MESSAGE_BYTES

_SMALLEST_EXTERNAL = 1024  # bytes; shape inference must see the small tensors that hold shapes


def save_model(model: onnx.ModelProto, path: Path) -> None:
    """Weights that are too large for one message are moved out of the model, to PATH.data."""
    tensors = model.graph.initializer
    with replacing(path) as draft:
        if sum(map(_nbytes, tensors)) > MESSAGE_BYTES:
            data = path.with_name(f"{path.name}.data")
            with replacing(data) as data_draft, data_draft.open("wb") as file:
                for tensor in tensors:
                    if len(content := tensor.raw_data) >= _SMALLEST_EXTERNAL:
                        set_external_data(tensor, data.name, file.tell(), len(content))
                        file.write(content)
                        tensor.ClearField("raw_data")
        draft.write_bytes(model.SerializeToString())


def _nbytes(tensor: onnx.TensorProto) -> int:
    """By its shape, since protobuf cannot say the size of a message beyond its limit."""
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
