"""Making protobuf message classes from tables, with no protoc."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

# A message whose class is made at run time, so that the type checker cannot know its fields.
Proto = Any

# Protobuf counts a message's bytes in 31 bits. This leaves some for what is not weights.
MESSAGE_BYTES = 2**31 - 2**24

_SCALARS = {
    "bool": FieldDescriptorProto.TYPE_BOOL,
    "int": FieldDescriptorProto.TYPE_INT32,
    "long": FieldDescriptorProto.TYPE_INT64,
    "uint": FieldDescriptorProto.TYPE_UINT32,
    "float": FieldDescriptorProto.TYPE_FLOAT,
    "double": FieldDescriptorProto.TYPE_DOUBLE,
    "bytes": FieldDescriptorProto.TYPE_BYTES,
    "str": FieldDescriptorProto.TYPE_STRING,
}
_FIELD = re.compile(r"(?:(\d+) )?(\w+): (\w+)(\[\])?(?: = (\S+))?")
_FIRST_UNUSED_NUMBER = 500_000_000


def message_classes(messages: Mapping[str, str], enums: Mapping[str, str]) -> dict[str, Proto]:
    """A message lists fields as `NUMBER name: type[] = default`, and an enum `NAME=NUMBER`.

    Commas or line breaks part the fields. One without a number is read from text only.
    """
    file = FileDescriptorProto(name="schema", syntax="proto2")
    for name, members in enums.items():
        # An enum's members live in the scope around it, so each gets a scope of its own.
        enum = file.message_type.add(name=name).enum_type.add(name="Enum")
        for member, number in re.findall(r"(\w+)=(\d+)", members):
            enum.value.add(name=member, number=int(number))
    for name, fields in messages.items():
        entries = filter(None, map(str.strip, re.split("[,\n]", fields)))
        spare_numbers = itertools.count(_FIRST_UNUSED_NUMBER)
        described = [_field(entry, next(spare_numbers), enums) for entry in entries]
        file.message_type.add(name=name, field=described)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages
    }


def enum_name(message: Proto, field: str) -> str:
    members = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(members[getattr(message, field)].name)


def is_repeated(message: Proto, field: str) -> bool:
    # The descriptor's own way to say so differs between versions of protobuf.
    return hasattr(getattr(message, field), "extend")


def _field(entry: str, spare_number: int, enums: Mapping[str, str]) -> FieldDescriptorProto:
    match = _FIELD.fullmatch(entry)
    assert match, entry
    number, name, kind, repeated, default = match.groups()
    field = FieldDescriptorProto(name=name, number=int(number or spare_number))
    field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
    if kind in _SCALARS:
        field.type = _SCALARS[kind]
    elif kind in enums:
        field.type, field.type_name = field.TYPE_ENUM, f".{kind}.Enum"
    else:
        field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
    if repeated and kind == "float":
        field.options.packed = True
    if default:
        field.default_value = default
    return field
