"""Products of narrow integers, packed in words."""
