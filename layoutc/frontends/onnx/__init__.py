"""The ONNX frontend."""

import os
from collections.abc import Mapping, Sequence

from onnx import ModelProto

from layoutc.frontends.model_graph import ModelGraph
from layoutc.frontends.onnx.importer import declared_shapes, import_model
from layoutc.frontends.onnx.loader import load_model
from layoutc.frontends.shapes import free_batch_axes


def read_onnx(
    model: str | os.PathLike[str] | ModelProto,
    shapes: Mapping[str, Sequence[int]],
    outputs: Sequence[str] | None,
) -> ModelGraph:
    proto = model if isinstance(model, ModelProto) else load_model(model)
    graph = import_model(proto, shapes, outputs)
    free = free_batch_axes(declared_shapes(proto))
    # Only a free batch needs a second reading, so only then is the file kept in memory.
    kept = proto if free else ModelProto()
    return ModelGraph(graph.nodes, graph.outputs, lambda x: import_model(kept, x, outputs), free)
