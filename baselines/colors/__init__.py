"""Training recipes, published results, metrics and report sections of the colour game."""
