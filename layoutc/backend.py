"""layoutc as an ONNX backend: `layoutc.backend.prepare(model).run(inputs)`."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from layoutc.api import compile
from layoutc.errors import UsageError
from layoutc.frontends import read
from layoutc.frontends.onnx import flattening
from layoutc.frontends.onnx.layer import DependsOnData
from layoutc.ir import Array, Graph
from layoutc.runtime import Model

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    """Compiles on the first run, and again when shapes change, or values that decide shapes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        weights = {tensor.name for tensor in model.graph.initializer}
        self._inputs = {x.name: x for x in model.graph.input if x.name not in weights}
        self._frozen: set[str] = set()
        self._compiled: tuple[object, Model] | None = None

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        arrays = self.by_name(inputs)
        if self._compiled is None or self._compiled[0] != self._signature(arrays):
            model = compile(self.read(arrays))
            self._compiled = self._signature(arrays), model
        _, model = self._compiled
        return self.outputs(model.run({name: arrays[name] for name in model.inputs}))

    def read(self, arrays: Mapping[str, Array]) -> Graph:
        while True:
            model = flattening.with_flat_inputs(self._model, arrays)
            free = {x.name for x in model.graph.input} & arrays.keys() - self._frozen
            frozen = sorted(self._frozen & arrays.keys())
            model.graph.initializer.extend(numpy_helper.from_array(arrays[x], x) for x in frozen)
            shapes = {name: x.shape for name, x in arrays.items() if name in free and x.size}
            try:
                return flattening.read_with_flat_outputs(model, partial(read, shapes=shapes))
            except DependsOnData as error:
                if free.isdisjoint(error.inputs):
                    raise
                self._frozen.update(free.intersection(error.inputs))

    def by_name(self, inputs: Any) -> dict[str, Array]:
        """Sequences, which come as lists, and optionals are taken apart."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            is_complete = len(listed) == len(self._inputs)
            inputs = dict(zip(self._inputs, listed, strict=True)) if is_complete else {}
        if inputs.keys() != self._inputs.keys():
            raise UsageError(f"the model takes these inputs: {', '.join(self._inputs)}")
        parts = (flattening.flattened(x, inputs[name]) for name, x in self._inputs.items())
        return {name: array for own in parts for name, array in own.items()}

    def outputs(self, results: Mapping[str, Array]) -> tuple[Any, ...]:
        declared = self._model.graph.output
        values = (flattening.assembled(output, results) for output in declared)
        return namedtupledict("Outputs", [output.name for output in declared])(*values)

    def _signature(self, arrays: Mapping[str, Array]) -> object:
        return [(x, a.shape, x in self._frozen and a.tobytes()) for x, a in arrays.items()]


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
        graph.input.extend(starmap(flattening.declaration, arrays.items()))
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
