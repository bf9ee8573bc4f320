"""The user interfaces: the command line and its tasks, the notebook functions and the study server."""

from .cli import main

__all__ = ["main"]
