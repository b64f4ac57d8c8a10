"""Building branches and loops from Python functions that add their bodies' nodes."""
