"""Convolution and its filter gradient by Winograd's minimal filtering."""
