"""Feature extraction and training recipes of the tangram game."""
