"""Telling the user of all the ops that cannot be compiled, at once."""

from collections import defaultdict
from collections.abc import Sequence

import onnx

from layoutc.errors import ModelError
from layoutc.frontends.onnx.functions import STANDARD_DOMAINS
from layoutc.frontends.onnx.ordering import label

_QUANTISED = (
    "ConvInteger", "DequantizeLinear", "DequantizePacked", "DynamicQuantizeLinear",
    "MatMulInteger", "QLinearConv", "QLinearMatMul", "QuantizeLinear",
)  # fmt: skip

REASONS = {
    **dict.fromkeys(_QUANTISED, "quantised; export the float model"),
    **dict.fromkeys(
        ("Compress", "NonMaxSuppression", "NonZero", "Unique"), "its shape depends on the data"
    ),
    "Bernoulli": "random",
    "SequenceMap": "it takes sequences",
}

_NODES_LISTED = 5


def refusal(nodes: Sequence[onnx.NodeProto]) -> ModelError:
    labels = defaultdict(list)
    for node in nodes:
        name = node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        reason = f" ({REASONS[node.op_type]})" if node.op_type in REASONS else ""
        labels[name + reason].append(repr(label(node)))
    lines = ["the model uses ops that are not supported:"]
    for op, names in labels.items():
        more = f" and {len(names) - _NODES_LISTED} more" if len(names) > _NODES_LISTED else ""
        lines.append(f"  {op}: {', '.join(names[:_NODES_LISTED])}{more}")
    lines.append(
        "Replace them, or cut the model before them with --outputs TENSOR,... "
        "or after them with --inputs TENSOR,..."
    )
    return ModelError("\n".join(lines))
