"""From a file, text or binary, to a net in V2 syntax."""

import os

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from layoutc.errors import ModelError, UsageError
from layoutc.frontends.caffe.prototxt import parse_prototxt
from layoutc.frontends.caffe.schema import NetProto, SolverProto
from layoutc.frontends.caffe.upgrade import upgraded
from layoutc.frontends.files import as_text, read_model_file
from layoutc.protos import Proto, is_repeated

_SOLVER_FIELDS = {"net", "net_param", "train_net", "train_net_param", "base_lr", "max_iter"}


def load_net(path: str | os.PathLike[str]) -> Proto:
    content = read_model_file(path)
    text = as_text(content)
    net = _from_binary(content, str(path)) if text is None else _from_text(text, str(path))
    net.found_at = str(path)
    return upgraded(net)


def parse_binary(content: bytes, filename: str, message: Proto) -> Proto:
    """Fill a message that holds a net's layers."""
    try:
        message.ParseFromString(content)
    except DecodeError:
        message.Clear()
    if not message.layer and not message.layers:
        raise ModelError(
            f"{filename} is not a Caffe model, or is cut short. Export or download it again."
        )
    return message


def _from_text(text: str, filename: str) -> Proto:
    net = parse_prototxt(text, filename, NetProto())
    if net.layer or net.layers or _SOLVER_FIELDS.isdisjoint(f.path for f in net.unknown_fields):
        return net
    solver = parse_prototxt(text, filename, SolverProto())
    if not solver.HasField("net_param"):
        named = solver.net or solver.train_net or "the net that it trains"
        raise UsageError(f"{filename} is a solver, not a network. Compile {named} instead.")
    return solver.net_param


def _from_binary(content: bytes, filename: str) -> Proto:
    net = parse_binary(content, filename, NetProto())
    _note_unknown_numbers(net, filename, owner=net, prefix="")
    for layer in net.layer:
        # A snapshot stamps each layer with the phase that it happened to be saved in.
        layer.ClearField("phase")
    return net


def _note_unknown_numbers(message: Proto, filename: str, owner: Proto, prefix: str) -> None:
    if hasattr(message, "found_at"):
        message.found_at, owner, prefix = filename, message, ""
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if is_repeated(message, field.name) else [value]:
                _note_unknown_numbers(child, filename, owner, f"{prefix}{field.name}.")
    unknowns: Proto = UnknownFieldSet(message)
    for unknown in unknowns:
        owner.unknown_fields.add(path=f"{prefix}#{unknown.field_number}", found_at=filename)
