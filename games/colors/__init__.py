"""The colours-in-context game."""
