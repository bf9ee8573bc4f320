"""The web study of `task=serve`, in which human participants play with agents."""
