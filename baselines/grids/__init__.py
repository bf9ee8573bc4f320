"""The training recipes and the published table of the colour-grid game."""
