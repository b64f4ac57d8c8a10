"""The arithmetic on boxes that both targets share."""
