"""From a planned program to a shared library and its header."""
