"""Converting the nodes of one graph or function body."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import onnx

from layoutc.building.limits import MAX_NESTING
from layoutc.building.network import Network
from layoutc.errors import ModelError
from layoutc.frontends.onnx import converters  # noqa: F401
from layoutc.frontends.onnx.functions import Functions, function_key, opset_of, standard_body
from layoutc.frontends.onnx.layer import CONVERTERS, DependsOnData, OnnxLayer, array_of, op_name
from layoutc.frontends.onnx.ordering import label, needed_nodes
from layoutc.frontends.onnx.refusals import Unsupported, require_supported
from layoutc.frontends.onnx.schemas import check_call, check_node
from layoutc.ir import InvalidIR, Value, require


@dataclass(frozen=True)
class Scope:
    """The names that one graph, branch or function body can see, as its nodes are converted.

    `tensors` holds values, weights not yet read, or the node whose result is not supported.
    """

    net: Network
    functions: Functions
    opset: int
    tensors: dict[str, Value | onnx.TensorProto | onnx.NodeProto | None]
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    depth: int = 0

    def check(self, nodes: Sequence[onnx.NodeProto]) -> None:
        require_supported(nodes, self.functions, self.opset)

    def run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Value | None]:
        require(
            self.depth <= MAX_NESTING,
            f"its functions call themselves, or nest over {MAX_NESTING} deep",
        )
        nodes = needed_nodes(nodes, outputs)
        self.check(nodes)
        for node in nodes:
            if not self.depth:
                self.net.sources = (label(node),)
            try:
                with blaming(f"{node.op_type} node {label(node)!r}"):
                    results = self._convert(node)
            except Unsupported:  # in a branch that is taken, so list those of every branch
                require_supported(nodes, self.functions, self.opset, in_branches=True)
                raise
            self.tensors.update(dict.fromkeys(node.output, node))
            self.tensors.update(zip(node.output, results, strict=False))
        return [self.lookup(name) for name in outputs]

    def lookup(self, name: str) -> Value | None:
        if not name:
            return None
        require(name in self.tensors, f"tensor {name!r} is not defined")
        found = self.tensors[name]
        if isinstance(found, onnx.NodeProto):
            position = list(found.output).index(name)
            raise InvalidIR(f"output {position} of {found.op_type}, {name!r}, is not supported")
        if isinstance(found, onnx.TensorProto):
            found = self.tensors[name] = self.net.constant(array_of(found))
        return found

    def converted(self, layer: OnnxLayer) -> Value | Sequence[Value]:
        return CONVERTERS[op_name(layer.proto.domain, layer.proto.op_type)](layer)

    def _convert(self, node: onnx.NodeProto) -> Sequence[Value | None]:
        self.net.count_layer()
        inputs = [self.lookup(name) for name in node.input]
        layer = OnnxLayer(self.net, node, self.opset, inputs, dict(self._attributes(node)))
        if function := self.functions.get(function_key(node)):
            check_call(node, function)
            return self._call(function, layer)
        check_node(node, layer.attributes, self.opset)
        op = op_name(node.domain, node.op_type)
        if op == "If":
            branch = layer.attribute(
                "then_branch" if layer.scalar("condition", 0) else "else_branch"
            )
            weights = {tensor.name: tensor for tensor in branch.initializer}
            inner = replace(self, tensors=self.tensors | weights, depth=self.depth + 1)
            return inner.run(branch.node, [output.name for output in branch.output])
        if op not in CONVERTERS:
            return self._call(standard_body(layer), layer)
        results = self.converted(layer)
        return [results] if isinstance(results, Value) else results

    def _attributes(self, node: onnx.NodeProto) -> Iterator[tuple[str, onnx.AttributeProto]]:
        """Within a function, an attribute may stand for one of the caller's."""
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                yield attribute.name, attribute
            elif attribute.ref_attr_name in self.arguments:
                bound = onnx.AttributeProto()
                bound.CopyFrom(self.arguments[attribute.ref_attr_name])
                bound.name = attribute.name
                yield attribute.name, bound

    def _call(self, function: onnx.FunctionProto, layer: OnnxLayer) -> list[Value | None]:
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        inner = replace(
            self,
            opset=opset_of(function) or self.opset,
            tensors={name: layer.optional(at) for at, name in enumerate(function.input)},
            arguments=defaults | dict(layer.attributes),
            depth=self.depth + 1,
        )
        pairs = zip(function.output, layer.proto.output, strict=False)
        return inner.run(function.node, [own if wanted else "" for own, wanted in pairs])


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Malformed attributes and tensors surface as many kinds of error; name where they stand."""
    try:
        yield
    except DependsOnData as error:
        raise DependsOnData(f"{culprit}: {error}", error.inputs) from None
    except Unsupported as error:
        raise Unsupported(f"{culprit}: {error}") from None
    except (ModelError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{culprit}: {error}") from None
