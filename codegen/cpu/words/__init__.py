"""Products of narrow operands, by instructions that multiply a word of each and add it all up."""
