"""Agents of the colour game."""
