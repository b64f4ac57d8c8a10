"""Writing ONNX models by hand."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper


class OnnxWriter:
    """`writer.Relu(x)` adds a node and gives its output's name. Arrays become initializers."""

    def __init__(self, opset: int = 17) -> None:
        self.opset = opset
        self._graph = onnx.GraphProto(name="network")

    def input(self, name: str, shape: Sequence[int | str], dtype: Any = np.float32) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, op: str, *inputs: Any, results: int = 1, **attributes: Any) -> list[str]:
        name = f"{op.lower()}{len(self._graph.node)}"
        outputs = [name, *(f"{name}_{at}" for at in range(1, results))]
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self._graph.node.append(helper.make_node(op, names, outputs, name, **attributes))
        return outputs

    def __getattr__(self, op: str) -> Any:
        return lambda *inputs, **attributes: self.node(op, *inputs, **attributes)[0]

    def model(self, outputs: Mapping[str, str]) -> onnx.ModelProto:
        others = sorted({node.domain for node in self._graph.node} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(x, 1) for x in others)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=9)
        for name, value in outputs.items():
            model.graph.node.append(helper.make_node("Identity", [value], [name]))
            model.graph.output.append(onnx.ValueInfoProto(name=name))
        return onnx.shape_inference.infer_shapes(model)
