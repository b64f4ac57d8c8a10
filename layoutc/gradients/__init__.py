"""Reverse-mode differentiation. Importing a module of rules registers them."""

from layoutc.gradients import (
    convolution,
    elementwise,
    movement,
    products,
    recurrence,
    reductions,
    windows,
)
from layoutc.gradients.backward import Backward

__all__ = [
    "Backward",
    "convolution",
    "elementwise",
    "movement",
    "products",
    "recurrence",
    "reductions",
    "windows",
]
