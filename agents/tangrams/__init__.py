"""Agents of the tangram game."""
