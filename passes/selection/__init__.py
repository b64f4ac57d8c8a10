"""Choosing every op's layouts and algorithm at once."""

from layoutc.passes.selection.protocol import (
    Candidate,
    Choices,
    LayoutChoice,
    Pin,
    Preparation,
    Target,
)
from layoutc.passes.selection.select import Select

__all__ = ["Candidate", "Choices", "LayoutChoice", "Pin", "Preparation", "Select", "Target"]
