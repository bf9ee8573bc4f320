"""The picture game: any pictures, and free text."""
