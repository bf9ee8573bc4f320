"""Wrappers that adapt to a partner over repeated rounds. They are stateless: the history is in `Context.history`."""
