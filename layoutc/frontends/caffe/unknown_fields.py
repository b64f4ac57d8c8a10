"""Judging the fields that the schema lacks."""

import warnings
from collections.abc import Iterable

from layoutc.errors import ModelError
from layoutc.protos import Proto


def refuse_unknown_structure(net: Proto) -> None:
    """A misspelt `layer` or rule changes which layers there are, wherever the net is cut."""
    for field in net.unknown_fields:
        raise _refusal(field, "the net")
    for layer in net.layer:
        for field in layer.unknown_fields:
            if field.path.startswith(("include.", "exclude.")):
                raise _refusal(field, f"layer {layer.name!r}")


def refuse_unknown_settings(computed: Iterable[Proto], is_training: bool = False) -> None:
    for layer in computed:
        for field in layer.unknown_fields:
            *blocks, name = field.path.split(".")
            # Fillers matter only to training, and engines only to speed.
            is_filler = any(block.endswith("filler") for block in blocks)
            if name != "engine" and (is_training or not is_filler):
                raise _refusal(field, f"{layer.type} layer {layer.name!r}")


def warn_of_unknown_fields(net: Proto) -> None:
    """Once for each kind. All that could change the result have been refused by now."""
    seen = set()
    for layer in net.layer:
        for field in layer.unknown_fields:
            if field.path not in seen:
                seen.add(field.path)
                warnings.warn(
                    f"{field.found_at}: ignoring {_spell(field)} in layer {layer.name!r}, "
                    "where it cannot change the result",
                    stacklevel=2,
                )


def _refusal(field: Proto, owner: str) -> ModelError:
    is_numbered = "#" in field.path
    return ModelError(
        f"{field.found_at}: {owner} has {_spell(field)}, which could change the result. "
        + (
            "Compile the model's prototxt, with this file as --weights."
            if is_numbered
            else "Correct it, or remove it if it has no effect."
        )
    )


def _spell(field: Proto) -> str:
    if field.value:
        return f"the unknown value {field.value} of {field.path!r}"
    return f"the unknown field {field.path!r}"
