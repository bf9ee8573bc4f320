"""The networks and named agents of the colour-grid game."""
