"""Which layers take part in a phase."""

from typing import Literal

from layoutc.errors import ModelError
from layoutc.protos import Proto, enum_name

Phase = Literal["TRAIN", "TEST"]


def takes_part(layer: Proto, phase: Phase, state: Proto) -> bool:
    """`state` is the net's own, and gives the level and the stages."""
    if layer.include and layer.exclude:
        raise ModelError(
            f"{layer.found_at}: layer {layer.name!r} has both include and exclude rules. "
            "Use one kind."
        )
    if layer.include:
        return any(_is_met(rule, phase, state) for rule in layer.include)
    return not any(_is_met(rule, phase, state) for rule in layer.exclude)


def _is_met(rule: Proto, phase: Phase, state: Proto) -> bool:
    stages = set(state.stage)
    return (
        (not rule.HasField("phase") or enum_name(rule, "phase") == phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and stages.issuperset(rule.stage)
        and stages.isdisjoint(rule.not_stage)
    )
