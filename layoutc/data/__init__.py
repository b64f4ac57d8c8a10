"""Data sets: reading them in batches, and running libraries over them."""

from layoutc.data.batches import Batches, batches
from layoutc.data.words import Text

__all__ = ["Batches", "Text", "batches"]
