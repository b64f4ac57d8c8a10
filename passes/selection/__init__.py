"""Choosing every op's layouts and algorithm at once."""

from layoutc.passes.selection.match import Match
from layoutc.passes.selection.protocol import (
    Candidate,
    CandidateSource,
    Choices,
    LayoutChoice,
    Pin,
    Preparation,
)
from layoutc.passes.selection.samples import Sample
from layoutc.passes.selection.select import Select

__all__ = [
    "Candidate",
    "CandidateSource",
    "Choices",
    "LayoutChoice",
    "Match",
    "Pin",
    "Preparation",
    "Sample",
    "Select",
]
