"""Evaluates speakers and listeners over many episodes: `play` and `crossplay`."""
