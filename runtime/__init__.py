"""The C that is linked into each library, and the loader that runs one from Python."""

from layoutc.runtime.model import Model, load

__all__ = ["Model", "load"]
