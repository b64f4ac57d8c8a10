"""Seeing into a compile: why a model is slow, and where it goes wrong."""
