"""Training recipes, published results, metrics and report sections of the image game."""
