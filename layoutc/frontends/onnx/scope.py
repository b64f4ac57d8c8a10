"""Converting the nodes of one graph or function body."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, repeat

import onnx

from layoutc.building.limits import MAX_NESTING
from layoutc.building.network import Network
from layoutc.errors import ModelError
from layoutc.frontends.onnx import converters  # noqa: F401
from layoutc.frontends.onnx.control import branches, loops, scans, sequence_ops  # noqa: F401
from layoutc.frontends.onnx.control.layer import CONTROL_FLOW, ControlLayer, Subgraph
from layoutc.frontends.onnx.control.sequences import Held, require_tensor
from layoutc.frontends.onnx.functions import Functions, function_key, opset_of, standard_body
from layoutc.frontends.onnx.layer import CONVERTERS, DependsOnData, OnnxLayer, array_of, op_name
from layoutc.frontends.onnx.ordering import captured, label, needed_nodes, reads
from layoutc.frontends.onnx.refusals import Unsupported, require_supported
from layoutc.frontends.onnx.schemas import check_call, check_node
from layoutc.frontends.onnx.small_types import SmallTypes, hand_on, small_type
from layoutc.ir import InvalidIR, Value, require


@dataclass(frozen=True)
class Scope:
    """The names that one graph, branch or function body can see, as its nodes are converted.

    `tensors` holds values, weights not yet read, or the node whose result is not supported.
    """

    net: Network
    functions: Functions
    opset: int
    tensors: MutableMapping[str, Held | onnx.TensorProto | onnx.NodeProto]
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    depth: int = 0
    layers: tuple[str, ...] | None = ()  # the nodes around; None where all counts as the caller
    most_trips: Mapping[str, int] = field(default_factory=dict)
    small_types: SmallTypes = field(default_factory=dict)

    def check(self, nodes: Sequence[onnx.NodeProto]) -> None:
        require_supported(nodes, self.functions, self.opset)

    def run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Value | None]:
        """For a model's outputs, which are tensors."""
        return list(map(require_tensor, outputs, self._run(nodes, outputs)))

    def _run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Held]:
        require(
            self.depth <= MAX_NESTING,
            f"its functions call themselves, or nest over {MAX_NESTING} deep",
        )
        nodes = needed_nodes(nodes, outputs)
        self.check(nodes)
        for node in nodes:
            if self.layers is not None:
                self.net.sources = (*self.layers, label(node))
            try:
                with blaming(f"{node.op_type} node {label(node)!r}"):
                    results = self._convert(node)
            except Unsupported:  # in a branch that is taken, so list those of every branch
                require_supported(nodes, self.functions, self.opset, in_branches=True)
                raise
            self.tensors.update(dict.fromkeys(node.output, node))
            self.tensors.update(zip(node.output, results, strict=False))
        return [self.lookup(name) for name in outputs]

    def lookup(self, name: str) -> Held:
        if not name:
            return None
        require(name in self.tensors, f"tensor {name!r} is not defined")
        found = self.tensors[name]
        if isinstance(found, onnx.NodeProto):
            position = list(found.output).index(name)
            raise InvalidIR(f"output {position} of {found.op_type}, {name!r}, is not supported")
        if isinstance(found, onnx.TensorProto):
            found = self.tensors[name] = self._constant(found)
        return found

    def converted(self, layer: OnnxLayer) -> Value | Sequence[Value]:
        return CONVERTERS[op_name(layer.proto.domain, layer.proto.op_type)](layer)

    def _constant(self, tensor: onnx.TensorProto) -> Value:
        value = self.net.constant(array_of(tensor))
        if small := small_type(tensor.data_type):
            self.small_types[value] = small
        return value

    def _convert(self, node: onnx.NodeProto) -> Sequence[Held]:
        self.net.count_layer()
        held = [self.lookup(name) for name in node.input]
        inputs = [x if isinstance(x, Value) else None for x in held]
        attributes, small_types = dict(self._attributes(node)), self.small_types
        layer = OnnxLayer(self.net, node, self.opset, inputs, attributes, small_types=small_types)
        if function := self.functions.get(function_key(node)):
            check_call(node, function)
            return self._call(function, layer, held)
        check_node(node, layer.attributes, self.opset)
        op = op_name(node.domain, node.op_type)
        if op in CONTROL_FLOW:
            subgraph = partial(self._subgraph, layer)
            own = ControlLayer(
                **vars(layer), held=held, subgraph=subgraph, most_trips=self.most_trips
            )
            return CONTROL_FLOW[op](own)
        if op == "Identity" and any(node.input) and not any(inputs):
            return held
        for name, given in zip(node.input, held, strict=True):
            require_tensor(name, given)
        if op not in CONVERTERS:
            return self._call(standard_body(layer), layer, held)
        converted = self.converted(layer)
        results = [converted] if isinstance(converted, Value) else converted
        if any(x in small_types for x in inputs) and onnx.defs.has(node.op_type, node.domain):
            hand_on(small_types, onnx.defs.get_schema(node.op_type, node.domain), inputs, results)
        return results

    def _subgraph(self, layer: OnnxLayer, attribute: str) -> Subgraph:
        """Its weights are read here, so that all the trips of an unrolled loop share them."""
        graph: onnx.GraphProto = layer.attribute(attribute)
        outputs, sources = [output.name for output in graph.output], self.net.sources
        nodes = needed_nodes(graph.node, outputs)
        read = {*outputs, *(name for node in nodes for name in reads(node))}
        captures = [self.lookup(name) for name in captured(graph) if name in read]
        needed = (tensor for tensor in graph.initializer if tensor.name in read)
        weights = {tensor.name: self._constant(tensor) for tensor in needed}
        defaults = {tensor.name for tensor in graph.initializer}
        names = [input.name for input in graph.input if input.name not in defaults]

        def run(arguments: Sequence[Held]) -> list[Held]:
            problem = f"its {attribute} takes {len(names)} input(s), not {len(arguments)}"
            require(len(names) == len(arguments), problem)
            tensors = ChainMap({}, self.tensors)
            tensors.update(chain(weights.items(), zip(names, arguments, strict=True)))
            layers = None if self.layers is None else sources
            try:
                inner = replace(self, tensors=tensors, depth=self.depth + 1, layers=layers)
                return inner._run(nodes, outputs)
            finally:
                self.net.sources = sources

        return Subgraph(graph, captures, run)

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

    def _call(
        self, function: onnx.FunctionProto, layer: OnnxLayer, held: Sequence[Held]
    ) -> list[Held]:
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        inner = replace(
            self,
            opset=opset_of(function) or self.opset,
            tensors=dict(zip(function.input, chain(held, repeat(None)), strict=False)),
            arguments=defaults | dict(layer.attributes),
            depth=self.depth + 1,
            layers=None,
        )
        pairs = zip(function.output, layer.proto.output, strict=False)
        return inner._run(function.node, [own if wanted else "" for own, wanted in pairs])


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
