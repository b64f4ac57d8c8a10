"""Read an op of one's own: com.example.ScaledResidual, which is x + scale * tanh(y).

layoutc compile model.onnx --pass custom_op.py:scaled_residual
"""

from layoutc.extend import Arg, Elementwise, Layer, Value, call, converts, require


@converts("com.example", "ScaledResidual")
def scaled_residual(layer: Layer) -> Value:
    unknown = layer.attributes.keys() - {"scale"}
    require(not unknown, f"it has no attribute {', '.join(unknown)}")
    x, y = (value for value in layer.inputs if value)
    formula = Arg(0) + layer.attributes.get("scale", 1.0) * call("tanh", Arg(1))
    result: Value = layer.add(Elementwise(formula), x, y)
    return result
