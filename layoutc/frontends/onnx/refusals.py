"""Telling the user of all the ops that cannot be compiled, at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx

from layoutc.errors import ModelError
from layoutc.frontends.onnx.control.layer import CONTROL_FLOW
from layoutc.frontends.onnx.functions import Functions, function_key, has_standard_body, opset_of
from layoutc.frontends.onnx.layer import CONVERTERS, op_name
from layoutc.frontends.onnx.ordering import label, needed_nodes

REASONS = dict.fromkeys(
    ("DequantizePacked", "MatMulBnb4", "QEmbedLayerNormalization"),
    "quantise the float model with QuantizeLinear pairs, or with MatMulNBits",
)
_DOMAIN_REASONS = dict.fromkeys(
    ("com.microsoft.nchwc", "com.ms.internal.nhwc"),
    "onnxruntime laid it out for one processor; use the original model, or save it again "
    "with graph_optimization_level ORT_ENABLE_EXTENDED",
)

_NODES_LISTED = 5


class Unsupported(ModelError):
    """The model uses ops that have no converter."""


def is_supported(node: onnx.NodeProto, opset: int) -> bool:
    op = op_name(node.domain, node.op_type)
    if op in CONVERTERS or op in CONTROL_FLOW:
        return True
    return op not in REASONS and has_standard_body(node, opset)


def require_supported(
    nodes: Sequence[onnx.NodeProto], functions: Functions, opset: int, *, in_branches: bool = False
) -> None:
    """Refuse with a list of all that is unsupported here, in subgraphs and in called functions.

    A constant condition may yet drop a branch of an If, so by default branches alone do not refuse.
    """
    if any(_unsupported(nodes, functions, opset, in_branches)):
        raise _refusal(list(_unsupported(nodes, functions, opset, in_branches=True)))


def _unsupported(
    nodes: Sequence[onnx.NodeProto], functions: Functions, opset: int, in_branches: bool
) -> Iterator[onnx.NodeProto]:
    pending, called = [(node, opset) for node in nodes], set()
    for node, version in pending:
        if function := functions.get(key := function_key(node)):
            if key not in called:
                pending += [(inner, opset_of(function) or version) for inner in function.node]
            called.add(key)
        elif not is_supported(node, version):
            yield node
        # A graph that is handed to a function may become a branch there.
        if in_branches or not (function or node.op_type == "If"):
            for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                needed = needed_nodes(graph.node, [output.name for output in graph.output])
                pending += [(inner, version) for inner in needed]


def _refusal(nodes: Sequence[onnx.NodeProto]) -> Unsupported:
    labels = defaultdict(list)
    for node in nodes:
        reason = _DOMAIN_REASONS.get(node.domain) or REASONS.get(node.op_type)
        op = op_name(node.domain, node.op_type) + (f" ({reason})" if reason else "")
        labels[op].append(repr(label(node)))
    lines = ["the model uses ops that are not supported:"]
    for op, names in labels.items():
        more = f" and {len(names) - _NODES_LISTED} more" if len(names) > _NODES_LISTED else ""
        lines.append(f"  {op}: {', '.join(names[:_NODES_LISTED])}{more}")
    lines.append(
        "Replace them, or cut the model before them with --outputs TENSOR,... "
        "or after them with --inputs TENSOR,..."
    )
    lines.append("Or register a converter with layoutc.extend.converts, and name it in --pass.")
    return Unsupported("\n".join(lines))
