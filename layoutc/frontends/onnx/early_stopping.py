"""Stopping a NonMaxSuppression once it has as many boxes as the model goes on to read.

PyTorch exports `nms(boxes, scores)[:k]` with no limit, within an If, and a Slice after it. The
first k rows are the same if each class may keep only k, and the work is then linear in the boxes.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx

from layoutc.frontends.onnx.layer import op_name
from layoutc.frontends.onnx.ordering import needed_nodes, reads

Tensors = Mapping[str, onnx.TensorProto]

_LIMIT = 2  # the position of `max_output_boxes_per_class`
_MOST_INTEGERS = 8


def stopped_early(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], constants: Tensors
) -> list[onnx.NodeProto]:
    """The nodes, which are in order, with lower limits where that changes no output."""
    return _rewritten(nodes, [(name, math.inf) for name in outputs], constants)


def _rewritten(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[tuple[str, float]], constants: Tensors
) -> list[onnx.NodeProto]:
    """Each output comes with the number of its first rows that are read."""
    own = (x for x in nodes if _op(x) == "Constant" and x.output)
    constants = {**constants, **{x.output[0]: a.t for x in own for a in x.attribute}}
    rows: dict[str, float] = defaultdict(int)
    for name, count in outputs:
        rows[name] = max(rows[name], count)
    rewritten = []
    for node in reversed(nodes):
        wanted = [rows[name] for name in node.output]
        most = max(wanted, default=math.inf)
        if _op(node) == "If" and min(wanted, default=math.inf) < math.inf:
            rewritten.append(_with_branches_rewritten(node, wanted, constants))
        elif _op(node) == "NonMaxSuppression" and most < math.inf:
            rewritten += reversed(_limited(node, int(most), constants))
        else:
            rewritten.append(node)
        for position, name in enumerate(reads(node)):
            count = math.inf if position else _rows_read(node, most, constants)
            rows[name] = max(rows[name], count)
    return rewritten[::-1]


def _rows_read(node: onnx.NodeProto, wanted: float, constants: Tensors) -> float:
    """Of its first input, if only the first `wanted` of its result are read."""

    def setting(name: str, position: int, default: list[int] | None = None) -> list[int] | None:
        if position < len(node.input) and node.input[position]:
            return _integers(constants, node.input[position])
        return next((list(x.ints) for x in node.attribute if x.name == name), default)

    match _op(node):
        case "Identity" | "Cast":
            return wanted
        case "Gather" if any(x.name == "axis" and x.i > 0 for x in node.attribute):
            return wanted
        case "Squeeze" if min(setting("axes", 1) or [0]) > 0:
            return wanted
        case "Slice" if setting("axes", 3, [0]) == [0] and setting("steps", 4, [1]) == [1]:
            starts, ends = setting("starts", 1) or [-1], setting("ends", 2) or [-1]
            if len(ends) == 1 and min(*starts, *ends) >= 0:
                return ends[0]
    return math.inf


def _limited(node: onnx.NodeProto, most: int, constants: Tensors) -> list[onnx.NodeProto]:
    limit = _integers(constants, node.input[_LIMIT]) if len(node.input) > _LIMIT else None
    if not limit or limit[0] <= most:
        return [node]
    node = copy.deepcopy(node)
    node.input[_LIMIT] = name = f"{node.output[0]} (rows read)"
    value = onnx.numpy_helper.from_array(np.array([most], np.int64))
    return [onnx.helper.make_node("Constant", [], [name], value=value), node]


def _with_branches_rewritten(
    node: onnx.NodeProto, wanted: Sequence[float], constants: Tensors
) -> onnx.NodeProto:
    node = copy.deepcopy(node)
    for graph in (x.g for x in node.attribute if len(x.g.output) == len(wanted)):
        outputs, hidden = [x.name for x in graph.output], {x.name for x in graph.input}
        hidden.update(name for inner in graph.node for name in inner.output)
        visible = {**constants, **{x.name: x for x in graph.initializer}}
        visible = {name: tensor for name, tensor in visible.items() if name not in hidden}
        rows = zip(outputs, wanted, strict=True)
        nodes = _rewritten(needed_nodes(graph.node, outputs), rows, visible)
        graph.ClearField("node")
        graph.node.extend(nodes)
    return node


def _integers(constants: Tensors, name: str) -> list[int] | None:
    """Those of a small constant, if it is sound. Its converter reports one that is not."""
    tensor = constants.get(name)
    if tensor is None or tensor.data_type != tensor.INT64 or len(tensor.raw_data) % 8:
        return None
    if math.prod(tensor.dims) > _MOST_INTEGERS:
        return None
    return list(tensor.int64_data) or np.frombuffer(tensor.raw_data, "<i8").tolist()


def _op(node: onnx.NodeProto) -> str:
    return op_name(node.domain, node.op_type)
