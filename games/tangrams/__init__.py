"""The picture game on the shapes of KiloGram."""
