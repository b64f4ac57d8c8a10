"""Running an ONNX model in onnxruntime, cut where its graph was."""

import importlib.util
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from layoutc.frontends.dimensions import is_named
from layoutc.frontends.files import Format, format_of
from layoutc.frontends.model_graph import ModelGraph
from layoutc.frontends.onnx.importer import shapes_of
from layoutc.frontends.onnx.loader import load_model
from layoutc.frontends.onnx.ordering import cut_at, needed_nodes
from layoutc.ir import Array, Graph
from layoutc.ir.binding import symbols_in
from layoutc.ir.sizes import RUN
from layoutc.ir.types import unrepeated

Peer = Callable[[Mapping[str, Array]], tuple[dict[str, Array], str | None]]


def onnxruntime_results(
    file: Path | None, graph: Graph, inputs: Mapping[str, Array]
) -> tuple[dict[str, Array], str | None]:
    """Its results, or why there are none."""
    if not file or format_of(file) is not Format.ONNX:
        return {}, None
    if not importlib.util.find_spec("onnxruntime"):
        return {}, "onnxruntime is not installed, so the reading of the model is unchecked."
    if RUN in symbols_in(graph):
        return {}, "The model draws random numbers, so onnxruntime cannot check it."
    import onnxruntime

    # It takes the constants as inputs, so that their folding is checked too.
    constants = graph.constants if isinstance(graph, ModelGraph) else {}
    model, names = load_model(file), list(graph.outputs)
    constants = _filled(model.graph, constants, inputs)
    feeds = {name: np.asarray(x, order="C") for name, x in {**inputs, **constants}.items()}
    _redeclare(model.graph, feeds, names)
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its sums saturate
    with tempfile.TemporaryDirectory() as folder:
        # A message holds 2 GiB at most, so the weights go beside it.
        onnx.save(model, path := Path(folder, "model.onnx"), save_as_external_data=True)
        try:
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            return dict(zip(names, session.run(names, feeds), strict=True)), None
        except Exception as error:  # its errors share no base class
            return {}, f"onnxruntime cannot run the model: {error}"


def _filled(
    graph: onnx.GraphProto, constants: Mapping[str, Array], inputs: Mapping[str, Array]
) -> dict[str, Array]:
    """One number fills a constant at whatever sizes this run gives its named dimensions."""
    declared = {name: shape for name, shape in shapes_of(graph.input).items() if shape}
    sizes = {
        name: size
        for input, array in inputs.items()
        for name, size in zip(declared.get(input, ()), array.shape, strict=False)
        if is_named(name)
    }
    filled = dict(constants)
    for name, array in constants.items():
        if name in declared and (number := unrepeated(array)).size == 1:
            own = array.shape or [x if isinstance(x, int) else 1 for x in declared[name]]
            shape = [sizes.get(*pair) for pair in zip(declared[name], own, strict=True)]
            filled[name] = np.broadcast_to(number.reshape(()), shape)
    return filled


def _redeclare(graph: onnx.GraphProto, feeds: Mapping[str, Array], outputs: Sequence[str]) -> None:
    """Make the graph take and return just these tensors, at the feeds' shapes."""
    nodes = onnx.GraphProto(node=needed_nodes(cut_at(graph.node, feeds), outputs)).node
    for tensor in [x for x in graph.initializer if x.name in feeds]:
        graph.initializer.remove(tensor)
    weights = {tensor.name for tensor in graph.initializer}
    inputs = onnx.GraphProto(input=[x for x in graph.input if x.name in weights]).input
    for name, array in feeds.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        inputs.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    for field in ("node", "input", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.input.extend(inputs)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
