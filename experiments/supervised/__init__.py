"""Supervised training on a corpus of human rounds (`task=train`)."""
