"""Which of an ONNX model's initializers are weights to learn."""

import math
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import onnx

from layoutc.building.trainable import WEIGHTS, Parameter
from layoutc.errors import UsageError
from layoutc.frontends.onnx.external_data import mapped_floats
from layoutc.frontends.onnx.layer import array_of
from layoutc.ir import Array

_RECURRENT = "GRU", "LSTM", "RNN"
# The positions of each op's weights.
_LAYERS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "PRelu", "RMSNormalization"), (1, 2)),
    **{f"{kind}Normalization": (1, 2) for kind in ("Batch", "Group", "Instance", "Layer")},
    **dict.fromkeys(("Gemm", "MatMul", "Add", "Mul"), (0, 1, 2)),
}
_SEQUENCE_LAYERS = {"Gather": (0,), **dict.fromkeys(_RECURRENT, (1, 2, 3, 7))}
_RESHAPING = {"Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_REORDERING = {"Concat", "Slice", "Split"}  # as PyTorch brings its gates into ONNX's order
_SCALING = "Resize", "Upsample"  # whose floats are settings
_FLOATS = "FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE"


def untie(model: onnx.ModelProto) -> None:
    """Exporters store equal initializers once, under an Identity. In training they part ways."""
    graph, stored = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    for node in [x for x in graph.node if x.op_type == "Identity" and x.input[0] in stored]:
        (copy := graph.initializer.add()).CopyFrom(stored[node.input[0]])
        copy.name = node.output[0]
        graph.node.remove(node)
    # With no Identity, nothing tells merged vectors from a layer that is used twice.
    uses = Counter(name for x in graph.node if "Normalization" in x.op_type for name in x.input[1:])
    if tied := [name for name, count in uses.items() if count > 1 and name in stored]:
        warnings.warn(
            f"normalisations share the initializer {tied[0]!r}, and will train it as one. "
            "If the exporter merged equal ones, export with optimize=False.",
            stacklevel=4,
        )


def parameters_of(
    model: onnx.ModelProto, frozen: Collection[str], path: Path | None = None
) -> dict[str, Parameter]:
    """The float32 initializers that layers take as weights or as running statistics.

    Those that are external are mapped, from beside the model's `path`.
    """

    def values_of(tensor: onnx.TensorProto) -> Array:
        is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
        return mapped_floats(tensor, path) if path and is_external else array_of(tensor)

    stored, parameters = {x.name: x for x in model.graph.initializer}, {}
    for name in _weights(model, _LAYERS | _SEQUENCE_LAYERS):
        parameters[WEIGHTS + name] = Parameter(values_of(stored[name]), float(name not in frozen))
    for node in model.graph.node:
        running = node.input[3:] if node.op_type == "BatchNormalization" else []
        is_gathering = all(name not in frozen for name in running)
        for name in (name for name in running if name in stored and _is_float32(stored[name])):
            own = Parameter(values_of(stored[name]), rate=0, is_statistic=is_gathering)
            parameters[WEIGHTS + name] = own

    left = [name for name in _float_arrays(model) if WEIGHTS + name not in parameters]
    if unknown := [x for x in frozen if WEIGHTS + x not in parameters and x not in left]:
        raise UsageError(f"the model has no weights named {unknown[0]!r} to freeze")
    if unasked := [name for name in left if name not in frozen]:
        warnings.warn(
            f"these initializers stay frozen, since no layer takes them as float32 weights: "
            f"{unasked}. If that is right, name them in frozen=.",
            stacklevel=4,
        )
    return parameters


def sequence_weights(model: onnx.ModelProto) -> set[str]:
    """Those that only embeddings and recurrent layers take."""
    return set(_weights(model, _SEQUENCE_LAYERS)) - set(_weights(model, _LAYERS))


def _weights(model: onnx.ModelProto, positions: Mapping[str, Collection[int]]) -> list[str]:
    stored = {x.name: x for x in model.graph.initializer if _is_float32(x)}
    makers = {name: node for node in model.graph.node for name in node.output}

    def origins(name: str, moves: Collection[str]) -> Iterator[str]:
        if name in stored:
            yield name
        elif (maker := makers.get(name)) and maker.op_type in moves:
            for part in maker.input if maker.op_type == "Concat" else maker.input[:1]:
                yield from origins(part, moves)

    found = []
    for node in model.graph.node:
        moves = _RESHAPING | _REORDERING if node.op_type in _RECURRENT else _RESHAPING
        given = (x for at, x in enumerate(node.input) if at in positions.get(node.op_type, ()))
        for name in (origin for x in given for origin in origins(x, moves)):
            dims = stored[name].dims
            is_setting = node.op_type in ("Add", "Mul") and math.prod(dims) <= 1
            is_lookup = node.op_type == "Gather" and len(dims) < 2
            found += [] if is_setting or is_lookup else [name]
    return list(dict.fromkeys(found))


def _float_arrays(model: onnx.ModelProto) -> Iterator[str]:
    """The initializers that could be weights. A single number is a setting."""
    scales = {x for node in model.graph.node if node.op_type in _SCALING for x in node.input[1:]}
    for tensor in model.graph.initializer:
        is_float = onnx.TensorProto.DataType.Name(tensor.data_type) in _FLOATS
        if is_float and math.prod(tensor.dims) > 1 and tensor.name not in scales:
            yield tensor.name


def _is_float32(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_type == onnx.TensorProto.FLOAT)
