"""From a ModelProto to a graph."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import networkx as nx
import onnx

from layoutc.errors import ModelError, UsageError
from layoutc.frontends.network import Network
from layoutc.frontends.onnx.layer import CONVERTERS, Layer, array_of, dtype_of
from layoutc.frontends.shapes import Declared, resolve_shapes
from layoutc.ir import Graph, InvalidIR, Value, require

OLDEST_OPSET = 7
_STANDARD_DOMAINS = ("", "ai.onnx")
_NODES_LISTED = 5


def import_model(
    model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]], outputs: Sequence[str] | None
) -> Graph:
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    inputs = {input.name: input for input in graph.input if input.name not in weights}
    tensors = {*weights, *inputs, *(name for node in graph.node for name in node.output)}
    if unknown := [name for name in outputs or () if name not in tensors]:
        raise UsageError(f"the model has no tensor named {', '.join(map(repr, unknown))}")
    wanted = list(outputs or (output.name for output in graph.output))
    nodes = _needed_nodes(graph, wanted)
    _refuse_unsupported(nodes)
    opset = _opset(model)

    net = Network()
    values: dict[str, Value] = {}
    declared = {name: _declared_shape(input) for name, input in inputs.items()}
    for name, shape in resolve_shapes(declared, shapes).items():
        with _blaming(f"input {name!r}"):
            values[name] = net.input(name, shape, dtype_of(inputs[name].type.tensor_type.elem_type))

    def lookup(name: str) -> Value:
        if name not in values:
            require(name in weights, f"tensor {name!r} is not defined, or is not supported")
            values[name] = net.constant(array_of(weights[name]))
        return values[name]

    for node in nodes:
        net.sources = (_label(node),)
        with _blaming(f"{node.op_type} node {_label(node)!r}"):
            layer = Layer(net, node, opset, [lookup(name) if name else None for name in node.input])
            results = CONVERTERS[node.op_type](layer)
            results = [results] if isinstance(results, Value) else results
            values.update(zip(node.output, results, strict=False))
    with _blaming("the model's outputs"):
        require(wanted, "there are none")
        return net.finish({name: lookup(name) for name in wanted}).pruned()


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    """Malformed attributes and tensors surface as many kinds of error; name where they stand."""
    try:
        yield
    except (InvalidIR, ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"{culprit}: {error}") from None


def _opset(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
    version: int = max(versions, default=0)
    if version < OLDEST_OPSET:
        raise ModelError(
            f"the model uses opset {version}, and the oldest supported is {OLDEST_OPSET}. "
            "Export it again, or upgrade it with onnx.version_converter."
        )
    return version


def _label(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), node.op_type)


def _declared_shape(input: onnx.ValueInfoProto) -> Declared:
    tensor = input.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param for dim in tensor.shape.dim)


def _needed_nodes(graph: onnx.GraphProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs need, in the file's order as far as that can run."""
    producers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    sink = len(graph.node)
    flow: nx.DiGraph[int] = nx.DiGraph()
    flow.add_nodes_from(range(sink + 1))
    for at, names in enumerate([*(node.input for node in graph.node), outputs]):
        flow.add_edges_from((producers[name], at) for name in names if name in producers)
    needed = flow.subgraph(nx.ancestors(flow, sink))
    if not nx.is_directed_acyclic_graph(needed):
        culprit = graph.node[nx.find_cycle(needed)[0][0]]
        raise ModelError(f"node {_label(culprit)!r} depends on its own result")
    return [graph.node[at] for at in nx.lexicographical_topological_sort(needed)]


def _refuse_unsupported(nodes: Sequence[onnx.NodeProto]) -> None:
    labels = defaultdict(list)
    for node in nodes:
        if node.domain not in _STANDARD_DOMAINS:
            labels[f"{node.domain}.{node.op_type}"].append(repr(_label(node)))
        elif node.op_type not in CONVERTERS:
            labels[node.op_type].append(repr(_label(node)))
    if not labels:
        return
    lines = ["the model uses ops that are not supported:"]
    for op_type, names in labels.items():
        more = f" and {len(names) - _NODES_LISTED} more" if len(names) > _NODES_LISTED else ""
        lines.append(f"  {op_type}: {', '.join(names[:_NODES_LISTED])}{more}")
    lines.append("Replace them, or cut the model before them with --outputs TENSOR,...")
    raise ModelError("\n".join(lines))
