"""Confidence intervals, and metrics of a speaker's language."""
