"""Kernel logic that both targets share."""
