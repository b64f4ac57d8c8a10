"""Attention in one launch, whose scores never leave the registers."""
