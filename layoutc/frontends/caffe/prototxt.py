"""Parsing protobuf's text format, keeping a note of each unknown field and where it stands.

The library's own parser either stops at such a field or drops it in silence, and whether one
matters is known only once the net is cut.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.text_format import ParseError, Tokenizer

from layoutc.errors import ModelError
from layoutc.frontends.caffe.schema import ANNOTATIONS
from layoutc.protos import Proto, is_repeated

_CLOSERS = {"{": "}", "<": ">"}
_SCALARS: dict[int, tuple[str, Callable[[Tokenizer], Any]]] = {
    FieldDescriptor.TYPE_BOOL: ("true or false", Tokenizer.ConsumeBool),
    FieldDescriptor.TYPE_INT32: ("an integer", Tokenizer.ConsumeInteger),
    FieldDescriptor.TYPE_INT64: ("an integer", Tokenizer.ConsumeInteger),
    FieldDescriptor.TYPE_UINT32: ("an integer, 0 or more", Tokenizer.ConsumeInteger),
    FieldDescriptor.TYPE_FLOAT: ("a number", Tokenizer.ConsumeFloat),
    FieldDescriptor.TYPE_DOUBLE: ("a number", Tokenizer.ConsumeFloat),
    FieldDescriptor.TYPE_STRING: ("a string in quotes", Tokenizer.ConsumeString),
}


def parse_prototxt(text: str, filename: str, message: Proto) -> Proto:
    """Fill a message. An unknown field is noted in the innermost layer or net around it."""
    parser = _Parser(text, filename)
    while not parser.tokens.AtEnd():
        parser.field(message, owner=message, prefix="")
    return message


class _Parser:
    """A reader of protobuf's text format that notes unknown fields, and where each layer stands."""

    def __init__(self, text: str, filename: str) -> None:
        self.tokens = Tokenizer(re.split(r"\r\n?|\n", text))
        self.filename = filename

    def field(self, message: Proto, owner: Proto, prefix: str) -> None:
        start, name = self._place(), self.tokens.token
        if not self.tokens.TryConsumeIdentifier():
            raise self._expected("a field's name")
        if name in message.DESCRIPTOR.fields_by_name and name not in ANNOTATIONS:
            self._known_field(message, name, owner, prefix, start)
        else:
            self._skip_value(name, start)
            owner.unknown_fields.add(path=prefix + name, found_at=start)
        if not self.tokens.TryConsume(","):
            self.tokens.TryConsume(";")

    def _known_field(self, message: Proto, name: str, owner: Proto, prefix: str, at: str) -> None:
        field, repeated = message.DESCRIPTOR.fields_by_name[name], is_repeated(message, name)
        if not repeated and message.HasField(name):
            raise ModelError(f"{at}: {name!r} is given twice")
        if not self.tokens.TryConsume(":") and not field.message_type:
            raise self._expected(f"':' after {name!r}")
        for _ in self._list_items() if repeated else [None]:
            if field.message_type:
                child = getattr(message, name).add() if repeated else getattr(message, name)
                self._block(child, name, owner, prefix, at)
            elif field.enum_type and self._is_at_unknown_member(field):
                value = self.tokens.ConsumeIdentifier()
                owner.unknown_fields.add(path=prefix + name, value=value, found_at=at)
            else:
                self._scalar(message, field, repeated)

    def _block(self, child: Proto, name: str, owner: Proto, prefix: str, at: str) -> None:
        closer = _CLOSERS.get(self.tokens.token)
        if not closer:
            raise self._expected(f"'{{' after {name!r}")
        self.tokens.NextToken()
        child.SetInParent()
        prefix = f"{prefix}{name}."
        if hasattr(child, "found_at"):
            child.found_at, owner, prefix = at, child, ""
        while not self.tokens.TryConsume(closer):
            if self.tokens.AtEnd():
                raise _never_closed(name, at)
            self.field(child, owner, prefix)

    def _list_items(self) -> Iterator[None]:
        """Stop before each value of `[a, b]`, or before the one value that stands alone."""
        if not self.tokens.TryConsume("["):
            yield
        elif not self.tokens.TryConsume("]"):
            yield
            while self.tokens.TryConsume(","):
                yield
            if not self.tokens.TryConsume("]"):
                raise self._expected("',' or ']'")

    def _scalar(self, message: Proto, field: Any, repeated: bool) -> None:
        if field.enum_type:
            wanted = f"one of {', '.join(field.enum_type.values_by_name)}"
        else:
            wanted, consume = _SCALARS[field.type]
        error = self._expected(f"{wanted} for {field.name!r}")
        try:
            value = self.tokens.ConsumeEnum(field) if field.enum_type else consume(self.tokens)
            if repeated:
                getattr(message, field.name).append(value)
            else:
                setattr(message, field.name, value)
        except (ParseError, ValueError):
            raise error from None

    def _is_at_unknown_member(self, field: Any) -> bool:
        token = self.tokens.token
        return token.isidentifier() and token not in field.enum_type.values_by_name

    def _skip_value(self, name: str, at: str) -> None:
        has_colon = self.tokens.TryConsume(":")
        if self.tokens.token not in ("{", "<", "["):
            if not has_colon or not re.match(r"""[\w"'.+-]""", self.tokens.token):
                raise self._expected(f"':' and a value, or '{{', after {name!r}")
            self.tokens.NextToken()
            while self.tokens.token.startswith(("'", '"')):  # adjacent strings are one
                self.tokens.NextToken()
            return
        depth = 0
        while not self.tokens.AtEnd():
            depth += (self.tokens.token in ("{", "<", "[")) - (self.tokens.token in ("}", ">", "]"))
            self.tokens.NextToken()
            if depth == 0:
                return
        raise _never_closed(name, at)

    def _place(self) -> str:
        here = self.tokens.ParseError("")  # type: ignore[arg-type]  # the stubs are wrong
        return f"{self.filename}:{here.GetLine()}:{here.GetColumn()}"

    def _expected(self, what: str) -> ModelError:
        found = "the end of the file" if self.tokens.AtEnd() else repr(self.tokens.token[:40])
        return ModelError(f"{self._place()}: expected {what}, but found {found}")


def _never_closed(name: str, at: str) -> ModelError:
    return ModelError(f"{at}: this {name!r} block is never closed. Is the file cut short?")
