"""What both targets know of a convolution: its sizes, Winograd's tiles, and its statistics."""
