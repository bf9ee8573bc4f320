"""The image game: photos of ViSA concepts, described by their attributes."""
