"""Training recipes of the picture game, which train on captions."""
