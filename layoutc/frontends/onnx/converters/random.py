"""Converters for ops that draw random numbers."""

from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import DType, Value, require


@converts("Dropout")
def dropout(layer: OnnxLayer) -> list[Value]:
    is_random = layer.scalar("training_mode", 2, False) and layer.scalar("ratio", 1, 0.5) != 0
    require(not is_random, "dropout in training mode is random; export the model for inference")
    data = layer.input()
    return [
        data,
        layer.net.full(data.shape, 1, DType.bool_ if layer.opset >= 10 else data.type.dtype),
    ]
