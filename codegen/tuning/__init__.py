"""Choosing candidates by measuring them."""
