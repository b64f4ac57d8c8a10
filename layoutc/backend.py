"""layoutc as an ONNX backend: `layoutc.backend.prepare(model).run(inputs)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from layoutc.compiler import compile
from layoutc.errors import UsageError
from layoutc.frontends import read
from layoutc.frontends.onnx.layer import DependsOnData
from layoutc.ir import Array, Graph
from layoutc.runtime import Model

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    """Compiles on the first run, and again when shapes change, or values that decide shapes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        weights = {tensor.name for tensor in model.graph.initializer}
        self._names = [input.name for input in model.graph.input if input.name not in weights]
        self._frozen: set[str] = set()
        self._compiled: tuple[object, Model] | None = None

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        arrays = self.by_name(inputs)
        if self._compiled is None or self._compiled[0] != self._signature(arrays):
            model = compile(self.read(arrays))
            self._compiled = self._signature(arrays), model
        _, model = self._compiled
        results = model.run({name: arrays[name] for name in model.inputs})
        names = [output.name for output in self._model.graph.output]
        return namedtupledict("Outputs", names)(*(results[name] for name in names))

    def read(self, arrays: Mapping[str, Array]) -> Graph:
        while True:
            model = self._model
            if self._frozen:
                model = onnx.ModelProto()
                model.CopyFrom(self._model)
                frozen = (onnx.numpy_helper.from_array(arrays[x], x) for x in sorted(self._frozen))
                model.graph.initializer.extend(frozen)
            shapes = {x: a.shape for x, a in arrays.items() if x not in self._frozen and a.size}
            try:
                return read(model, shapes=shapes)
            except DependsOnData as error:
                self._frozen.update(error.inputs)

    def by_name(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            inputs = (
                dict(zip(self._names, listed, strict=False))
                if len(listed) == len(self._names)
                else {}
            )
        if inputs.keys() != set(self._names):
            raise UsageError(f"the model takes these inputs: {', '.join(self._names)}")
        if others := [name for name, value in inputs.items() if isinstance(value, list | None)]:
            raise UsageError(f"inputs must be arrays, and {', '.join(map(repr, others))} is not")
        return {name: np.asarray(inputs[name]) for name in self._names}

    def _signature(self, arrays: Mapping[str, Array]) -> object:
        return [(x.shape, name in self._frozen and x.tobytes()) for name, x in arrays.items()]


class _Backend(Backend):
    """onnx's interface to a backend, for its conformance tests."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> _Prepared:
        if not cls.supports_device(device):
            raise UsageError(f"the backend runs on the CPU, not on {device}")
        return _Prepared(model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = onnx.GraphProto(node=[node])
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        for name, array in arrays.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
        opset = onnx.helper.make_opsetid(
            "", kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        )
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
