"""Converters for the ops on sequences and optionals."""

import itertools
from dataclasses import replace

from layoutc.building.limits import MAX_NODES
from layoutc.frontends.onnx.control.layer import ControlLayer, controls, tensor_of
from layoutc.frontends.onnx.control.sequences import Held, Stack, ValueSequence, joined, moved
from layoutc.frontends.onnx.layer import axis_of
from layoutc.ir import Value, require
from layoutc.ir.sizes import is_fixed
from layoutc.ops.sizes import sizes_of


@controls("Optional")
def optional(layer: ControlLayer) -> list[Held]:
    return [next(iter(layer.held), None)]


@controls("OptionalHasElement")
def optional_has_element(layer: ControlLayer) -> list[Held]:
    return [layer.net.constant(any(held is not None for held in layer.held))]


@controls("OptionalGetElement")
def optional_get_element(layer: ControlLayer) -> list[Held]:
    require(any(held is not None for held in layer.held), "the optional is empty")
    return [layer.held[0]]


@controls("SequenceEmpty")
def sequence_empty(layer: ControlLayer) -> list[Held]:
    return [ValueSequence()]


@controls("SequenceConstruct")
def sequence_construct(layer: ControlLayer) -> list[Held]:
    return [ValueSequence(tuple(layer.all_inputs()))]


@controls("SequenceLength")
def sequence_length(layer: ControlLayer) -> list[Held]:
    return [layer.net.sizes([layer.sequence().length], ())]


@controls("SequenceInsert")
def sequence_insert(layer: ControlLayer) -> list[Held]:
    sequence, new = layer.sequence(), layer.input(1)
    if layer.optional(2) is None:
        return [replace(sequence, parts=(*sequence.parts, new))]
    elements = sequence.elements(layer.net)
    elements.insert(_position(layer, 2, len(elements), past_end=True), new)
    return [ValueSequence(tuple(elements))]


@controls("SequenceErase")
def sequence_erase(layer: ControlLayer) -> list[Held]:
    elements = layer.sequence().elements(layer.net)
    del elements[_position(layer, 1, len(elements))]
    return [ValueSequence(tuple(elements))]


@controls("SequenceAt")
def sequence_at(layer: ControlLayer) -> list[Held]:
    net, sequence, position = layer.net, layer.sequence(), layer.input(1)
    parts = sequence.parts
    if sizes_of(position) == [-1] and parts and isinstance(parts[-1], Value):
        return [parts[-1]]
    shapes = {x.shape if isinstance(x, Value) else x.tensor.shape[1:] for x in parts}
    is_listed = is_fixed(sequence.length) and not any(isinstance(x, Stack) for x in parts)
    if len(shapes) == 1 and not (is_listed and position.constant is not None):
        return [net.take(joined(net, sequence.stacks(net), 0), 0, net.reshape(position, ()))]
    elements = sequence.elements(net)
    return [elements[_position(layer, 1, len(elements))]]


@controls("SplitToSequence")
def split_to_sequence(layer: ControlLayer) -> list[Held]:
    net, data, axis, split = layer.net, layer.input(), layer.axis(0), layer.optional(1)
    size = data.shape[axis]
    if split is not None and split.type.rank:
        lengths = sizes_of(split) or layer.setting("split", 1)
        net.expect(sum(lengths), "==", size, f"{lengths} do not add up to {size}")
        starts = itertools.accumulate(lengths, initial=0)
        pieces = (net.narrow(data, axis, *piece) for piece in zip(starts, lengths, strict=False))
        return [ValueSequence(tuple(pieces))]
    length = 1 if split is None else layer.scalar("split", 1)
    require(length > 0, f"pieces cannot be {length} long")
    if is_fixed(size) and size % length:
        require(size // length < MAX_NODES, f"there would be over {MAX_NODES:,} pieces")
        cuts = range(0, size, length)
        pieces = (net.narrow(data, axis, at, min(length, size - at)) for at in cuts)
        return [ValueSequence(tuple(pieces))]
    net.expect(size % length, "==", 0, f"pieces of {length} must fill an axis whose size varies")
    # The specification ignores keepdims beside a split, but PyTorch and onnxruntime do not.
    kept = [length] if length > 1 or layer.attribute("keepdims", 1) else []
    cut = net.reshape(data, (*data.shape[:axis], size // length, *kept, *data.shape[axis + 1 :]))
    return [ValueSequence((Stack(moved(net, cut, axis, 0)),))]


@controls("ConcatFromSequence")
def concat_from_sequence(layer: ControlLayer) -> list[Held]:
    net, axis = layer.net, layer.attribute("axis")
    pieces = layer.sequence().joinable(net, axis, bool(layer.attribute("new_axis", 0)))
    require(pieces, "the sequence is empty")
    return [joined(net, pieces, axis_of(axis, pieces[0].type.rank))]


@controls("SequenceMap")
def sequence_map(layer: ControlLayer) -> list[Held]:
    net, body, count = layer.net, layer.subgraph("body"), len(layer.sequence().elements(layer.net))
    columns = [x.elements(net) if isinstance(x, ValueSequence) else [x] * count for x in layer.held]
    require(all(len(column) == count for column in columns), "its sequences differ in length")
    rows = [body.run(arguments) for arguments in zip(*columns, strict=True)]
    return [
        ValueSequence(tuple(tensor_of(row[at], "an element") for row in rows))
        for at in range(len(body.proto.output))
    ]


def _position(layer: ControlLayer, at: int, length: int, past_end: bool = False) -> int:
    position: int = layer.scalar("position", at, -1)
    require(
        -length <= position < length + past_end, f"a sequence of {length} has no element {position}"
    )
    return position + length if position < 0 else position
