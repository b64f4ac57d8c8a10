"""Converters for the ops that hold subgraphs, or that take sequences and optionals."""
