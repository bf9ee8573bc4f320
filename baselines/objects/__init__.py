"""Training recipes, published results, metrics and report sections of the object game."""
