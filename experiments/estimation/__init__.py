"""Fits an agent's parameters to human messages or choices by maximum likelihood: `task=fit`."""
