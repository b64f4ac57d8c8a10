"""Data sets: reading them in batches, and running libraries over them."""

from layoutc.data.batches import Batches, batches

__all__ = ["Batches", "batches"]
