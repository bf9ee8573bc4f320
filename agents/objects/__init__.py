"""Networks for emergent communication in the object game."""
