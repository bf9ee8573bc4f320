"""A progress bar on stderr, which is displayed only if stderr is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress

_CONSOLE = Console(stderr=True)


@contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Display a bar of `total` steps labelled `description`, and yield a function that advances it by a step count."""
    with Progress(console=_CONSOLE, transient=True, disable=not _CONSOLE.is_terminal, refresh_per_second=4) as progress:
        task_id = progress.add_task(description, total=total)
        yield partial(progress.advance, task_id)
