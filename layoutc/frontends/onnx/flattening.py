"""Giving a model whose inputs or outputs are sequences or optionals an interface of tensors.

Such a value 'x' becomes the tensors 'x[0]', 'x[1]', ... or 'x' itself, beside scalars that say
whether it is present and how long it is.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from layoutc.errors import UsageError
from layoutc.frontends.onnx.layer import DependsOnData
from layoutc.frontends.onnx.small_types import small_type, small_type_of
from layoutc.ir import Array, Graph

_PRESENT, _LENGTH, _ELEMENT = "{} (present)", "{} (length)", "{}[{}]"

Reader = Callable[[onnx.ModelProto], Graph]


def flattened(declared: onnx.ValueInfoProto, given: Any) -> dict[str, Array]:
    """The arrays that stand for a list, None or an array."""
    name, arrays = declared.name, {}
    if _is_optional(declared):
        arrays[_PRESENT.format(name)] = np.array(given is not None)
        if given is None:
            return arrays
    if given is None or isinstance(given, list) != _is_sequence(declared):
        kind = "a list of arrays" if _is_sequence(declared) else "an array"
        raise UsageError(f"input {name!r} must be {kind}")
    if not _is_sequence(declared):
        return arrays | {name: _held(np.asarray(given))}
    arrays[_LENGTH.format(name)] = np.array(len(given))
    return arrays | {_ELEMENT.format(name, at): np.asarray(x) for at, x in enumerate(given)}


def assembled(declared: onnx.ValueInfoProto, arrays: Mapping[str, Array]) -> Any:
    """The inverse of `flattened`."""
    if _is_optional(declared) and not arrays[_PRESENT.format(declared.name)]:
        return None
    parts = [arrays[name] for name in _parts(declared, arrays)]
    if small_type(code := declared.type.tensor_type.elem_type):
        return parts[0].astype(helper.tensor_dtype_to_np_dtype(code))
    return parts if _is_sequence(declared) else parts[0]


def with_flat_inputs(model: onnx.ModelProto, arrays: Mapping[str, Array]) -> onnx.ModelProto:
    """A copy, in which nodes put the inputs together from the `flattened` arrays."""
    flat = onnx.ModelProto()
    flat.CopyFrom(model)
    graph = flat.graph
    for declared in filter(_is_nested, model.graph.input):
        graph.input.remove(declared)
        name = declared.name
        if _is_optional(declared) and not arrays[_PRESENT.format(name)]:
            graph.node.append(helper.make_node("Optional", [], [name]))
            continue
        parts = list(_parts(declared, arrays))
        graph.input.extend(declaration(part, arrays[part]) for part in parts)
        if _is_sequence(declared):
            op = "SequenceConstruct" if parts else "SequenceEmpty"
            graph.node.append(helper.make_node(op, parts, [name]))
    return flat


def read_with_flat_outputs(model: onnx.ModelProto, read: Reader) -> Graph:
    """Changes the model. Earlier readings find which outputs are present, and how long they are."""
    graph, own = model.graph, list(model.graph.output)
    if not any(map(_is_nested, own)):
        return read(model)
    del graph.output[:]

    def add_output(op: str, inputs: list[str], name: str) -> None:
        graph.node.append(helper.make_node(op, inputs, [name]))
        graph.output.add(name=name)

    for name in (x.name for x in own if _is_optional(x)):
        add_output("OptionalHasElement", [name], _PRESENT.format(name))
    facts = _constants(model, read)
    present = [x for x in own if facts.get(_PRESENT.format(x.name), True)]
    for name in (x.name for x in present if _is_sequence(x)):
        add_output("SequenceLength", [name], _LENGTH.format(name))
    facts = _constants(model, read)
    for declared in present:
        if not _is_sequence(declared):
            graph.output.add(name=declared.name)
            continue
        for at, name in enumerate(_parts(declared, facts)):
            graph.initializer.append(onnx.numpy_helper.from_array(np.array(at), f"{name} (place)"))
            add_output("SequenceAt", [declared.name, f"{name} (place)"], name)
    return read(model)


def declaration(name: str, array: Array) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


def _held(array: Array) -> Array:
    small = small_type_of(array.dtype)
    return array.astype(small.holder.numpy) if small else array


def _constants(model: onnx.ModelProto, read: Reader) -> dict[str, Array]:
    outputs = read(model).outputs if model.graph.output else {}
    if any(value.constant is None for value in outputs.values()):
        names = [input.name for input in model.graph.input]
        raise DependsOnData("the length of an output depends on the run", names)
    return {name: np.asarray(value.constant) for name, value in outputs.items()}


def _parts(declared: onnx.ValueInfoProto, arrays: Mapping[str, Array]) -> Iterator[str]:
    if _is_sequence(declared):
        count = int(arrays[_LENGTH.format(declared.name)])
        yield from (_ELEMENT.format(declared.name, at) for at in range(count))
    else:
        yield declared.name


def _is_optional(declared: onnx.ValueInfoProto) -> bool:
    return declared.type.HasField("optional_type")


def _is_sequence(declared: onnx.ValueInfoProto) -> bool:
    type = declared.type.optional_type.elem_type if _is_optional(declared) else declared.type
    return type.HasField("sequence_type")


def _is_nested(declared: onnx.ValueInfoProto) -> bool:
    return _is_optional(declared) or _is_sequence(declared)
