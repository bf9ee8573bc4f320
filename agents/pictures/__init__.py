"""Agents of the picture game."""
