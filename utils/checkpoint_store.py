"""Checkpoint storage and metric logging for long-running tasks, so that they can be resumed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .io import read_torch_file, write_torch_file


@dataclass(frozen=True)
class CheckpointStore:
    """Saves named states as files in `directory`, and forwards metrics to `on_metrics`.

    A state must be plain data: numbers, strings, tensors and containers of them.

    Args:
        directory: the directory of the `.pt` files. If None, states are discarded.
        on_metrics: a callback that receives `(metrics, step)`. If None, metrics are discarded.
        prefix: prepended to the name of every state and metric.
    """

    directory: Path | None = None
    on_metrics: Callable[[dict[str, float], int], None] | None = None
    prefix: str = ""

    def with_prefix(self, name: str, quiet: bool = False) -> CheckpointStore:
        """Return a store for the stage `name` of a task. If `quiet`, the new store discards metrics."""
        return replace(self, prefix=f"{self.prefix}{name}/", on_metrics=None if quiet else self.on_metrics)

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        """Pass `metrics`, with prefixed names, and `step` to `on_metrics`."""
        if self.on_metrics:
            self.on_metrics({self.prefix + name: value for name, value in metrics.items()}, step)

    def save_state(self, name: str, state: dict[str, Any]) -> None:
        """Write `state` atomically under `name`."""
        if path := self._get_state_path(name):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_torch_file(path, state)

    def load_state(self, name: str) -> dict[str, Any] | None:
        """Return the state saved under `name`, or None if there is none."""
        path = self._get_state_path(name)
        return read_torch_file(path) if path and path.is_file() else None

    def delete_state(self, name: str) -> None:
        """Delete the state saved under `name`, if it exists."""
        if path := self._get_state_path(name):
            path.unlink(missing_ok=True)

    def load_or_compute[Result](self, name: str, compute_result: Callable[[], Result]) -> Result:
        """Return the result saved under `name`. If there is none, call `compute_result` and save its result."""
        state = self.load_state(name)
        if not state:
            state = {"result": compute_result()}
            self.save_state(name, state)
        return state["result"]

    def _get_state_path(self, name: str) -> Path | None:
        if self.directory is None:
            return None
        return self.directory / f"{self.prefix}{name}.pt"


NULL_CHECKPOINT_STORE = CheckpointStore()  # discards all states and metrics
