"""Agents of the image game."""
