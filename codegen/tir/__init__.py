"""Building TIR: statements, views of tensors, and formulas. It knows no op and no target."""
