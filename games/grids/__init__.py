"""The colour-grid game."""
