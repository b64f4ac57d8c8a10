"""Which of a graph's nodes are needed, and in what order."""

import copy
from collections.abc import Collection, Iterator, Sequence

import networkx as nx
import onnx

from layoutc.errors import ModelError


def label(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), node.op_type)


def loop_labels(model: onnx.ModelProto) -> set[str]:
    """Those in subgraphs and functions too."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in nodes:
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
    return {label(node) for node in nodes if node.op_type == "Loop"}


def cut_at(nodes: Sequence[onnx.NodeProto], tensors: Collection[str]) -> list[onnx.NodeProto]:
    """The nodes, with none that writes these tensors, so that their readers take them as inputs."""
    cut = list(nodes)
    for at, node in enumerate(nodes):
        if any(name in tensors for name in node.output):
            # The node may be needed for another result, and "" stands for optional ones only.
            cut[at] = copy.deepcopy(node)
            cut[at].output[:] = [f"{x} (cut off)" if x in tensors else x for x in node.output]
    return cut


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs need, in the file's order as far as that can run."""
    producers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    sink = len(nodes)
    flow: nx.DiGraph[int] = nx.DiGraph()
    flow.add_nodes_from(range(sink + 1))
    for at, names in enumerate([*map(reads, nodes), iter(outputs)]):
        flow.add_edges_from((producers[name], at) for name in names if name in producers)
    needed = flow.subgraph(nx.ancestors(flow, sink))
    if not nx.is_directed_acyclic_graph(needed):
        culprit = nodes[nx.find_cycle(needed)[0][0]]
        raise ModelError(f"node {label(culprit)!r} depends on its own result")
    return [nodes[at] for at in nx.lexicographical_topological_sort(needed)]


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and the tensors that its subgraphs take from outside."""
    yield from node.input
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        yield from captured(graph)


def captured(graph: onnx.GraphProto) -> list[str]:
    own = {name for inner in graph.node for name in inner.output}
    own |= {x.name for x in graph.input} | {x.name for x in graph.initializer}
    used = [name for inner in graph.node for name in reads(inner)]
    used += [output.name for output in graph.output]
    return [name for name in dict.fromkeys(used) if name not in own]
