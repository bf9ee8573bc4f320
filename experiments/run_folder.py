"""A run's output directory: its settings, metric curves, TensorBoard events, checkpoints and results."""

import csv
import io
import json
import platform
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import filelock

from refgame.games import InputError
from refgame.utils.checkpoint_store import CheckpointStore
from refgame.utils.credentials import hash_credentials
from refgame.utils.io import read_json, write_atomic, write_json

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_VERSIONED_PACKAGES = ("refgame", "torch", "numpy", "gymnasium", "ray", "hydra-core", "transformers")
_LOCK_FILE_NAME = ".lock"
_EVENT_FILE_PATTERN = "events.out.*"
_FINGERPRINTS_KEY = "begun"  # in settings.json

MetricCurves = dict[str, dict[int, float]]  # metric name -> step -> value


class RunFolder:
    """The output directory of a run, as a context manager. `results.json` is written last and marks a finished run.

    A task calls `begin` and saves its checkpoints in `logbook`, a `CheckpointStore`. The caller then calls `finish`.

    Args:
        path: a new or empty directory; by default a new one under `runs/`. It is locked against concurrent runs.
        settings: any values to store in `settings.json`. They take precedence over those that the task stores there.
        resume: whether to continue the interrupted run in `path`. Call the task with the same arguments as before.

    >>> with RunFolder("runs/first") as run_folder:
    ...     run_folder.finish(play("objects", folder=run_folder, episodes=20))
    """

    def __init__(
        self, path: Path | str | None = None, settings: dict[str, Any] | None = None, resume: bool = False
    ) -> None:
        self.requested_path = path
        self._caller_settings = settings or {}
        self.settings = self._caller_settings
        self.metric_curves: MetricCurves = {}
        self._fingerprints: dict[str, Any] = {}  # task name -> the values that a resumed run must match
        self._task_names: set[str] = set()
        self._is_new_directory = path is None or not Path(path).expanduser().exists()
        if resume and path is not None and _is_empty_directory(Path(path).expanduser()):
            resume = False  # the run stopped before it could write its first file
        self.is_resumed = resume
        if resume and (path is None or not (Path(path).expanduser() / "settings.json").is_file()):
            raise InputError(f"resume=true requires out= to name a started run, but {path} contains no checkpoint")

        if path is None:
            path = _create_default_directory()
        self.path = Path(path).expanduser().resolve()
        self.path.mkdir(parents=True, exist_ok=True)
        self.episodes_path = self.path / "episodes.jsonl"
        self.logbook = CheckpointStore(self.path / "progress", self.log_metrics)  # the name is public API

        self._lock = filelock.FileLock(self.path / _LOCK_FILE_NAME, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"out={path} is in use by another active run: choose a new directory") from None
        if not resume:
            self._initialize_directory(path)

    def __enter__(self) -> RunFolder:
        return self

    def __exit__(self, error_type: type | None, *exception_info: object) -> None:
        if "summary_writer" in vars(self):
            # If an error is already propagating, such as a full disk, do not report it a second time.
            suppressed_errors = [OSError] if error_type else []
            with suppress(*suppressed_errors):
                self.summary_writer.close()
        # An input error leaves no files behind. After any other error, such as a full disk, the run can be resumed.
        is_input_error = error_type is not None and issubclass(error_type, InputError)
        should_clean_up = is_input_error and not self.is_resumed and not self.has_progress
        if should_clean_up:
            self._delete_files()
        self._release_lock()
        if should_clean_up and self._is_new_directory:
            with suppress(OSError):  # another run may have locked the directory in the meantime
                self.path.rmdir()

    @property
    def has_progress(self) -> bool:
        """Whether the directory contains anything other than the files that a run writes at startup."""
        return any(map(self._is_progress_file, self.path.iterdir()))

    def set_task_settings(self, task_settings: dict[str, Any]) -> None:
        """Store `task_settings` when the next task starts. The constructor's `settings` take precedence."""
        self.settings = task_settings | self._caller_settings

    def register_task(self, task: str) -> None:
        """Reserve the directory for `task`. It can hold one `train` and one other task, which records the episodes."""
        has_episode_task = bool(self._task_names - {"train"})
        if task in self._task_names or (has_episode_task and task != "train"):
            task_names = ", ".join(self._task_names)
            raise InputError(f"{self.path} already contains the output of {task_names}: use a new RunFolder")
        self._task_names.add(task)
        if not self.is_resumed:
            self._write_settings()

    def begin(self, task: str, fingerprint: dict[str, Any]) -> Any:
        """Start `task` in this directory, or resume it. Return its results if it has already finished, else None.

        `fingerprint` holds the values that determine the task's output. On resume it must equal the stored one.
        """
        fingerprint = json.loads(json.dumps(fingerprint, default=str))  # normalize it to its stored form
        self.register_task(task)
        if self.is_resumed:
            self._fingerprints = read_json(self.path / "settings.json").get(_FINGERPRINTS_KEY, {})
            if task not in self._fingerprints and self.has_progress:
                raise InputError(f"resume=true, but {self.path} contains no checkpoint of task={task}")
            require_same_fingerprint(self._fingerprints.get(task, fingerprint), fingerprint)
            if (self.path / "results.json").exists():
                self.metric_curves = self._read_curves()
                return read_json(self.path / "results.json")
        self._fingerprints[task] = fingerprint
        if self.is_resumed:
            self.restore_curves(self._read_curves())
        else:
            self._write_settings()
        return None

    @cached_property
    def summary_writer(self) -> SummaryWriter:
        """The TensorBoard writer, created on first use."""
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(str(self.path))

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        """Record `metrics` at `step` in TensorBoard and in `curves.csv`. An existing point is not overwritten."""
        for name, value in metrics.items():
            curve = self.metric_curves.setdefault(name, {})
            if step not in curve:
                curve[step] = value
                self.summary_writer.add_scalar(name, value, step)
        self._write_curves()

    def restore_curves(self, curves: MetricCurves) -> None:
        """Roll the logged metrics back to `curves`, and mark the run as unfinished.

        The event file is rewritten, because TensorBoard's loaders differ in which events they discard after a restart.
        """
        (self.path / "results.json").unlink(missing_ok=True)
        self._write_settings()
        old_event_files = sorted(self.path.glob(_EVENT_FILE_PATTERN))
        last_step = max((max(curve) for curve in curves.values()), default=-1)
        media_events = _read_media_events(old_event_files, last_step)

        self.metric_curves = curves
        for (step, _), event in sorted(media_events.items()):
            cast(Any, self.summary_writer.file_writer).add_event(event, step, event.wall_time)
        for name, curve in curves.items():
            for step, value in sorted(curve.items()):
                self.summary_writer.add_scalar(name, value, step)
        self.summary_writer.flush()
        if curves:
            self._write_curves()
        for file in [*old_event_files, *self.path.rglob("*.partial")]:
            file.unlink()

    def finish(self, results: Mapping[str, Any]) -> None:
        """Write `results` to `results.json` and delete the checkpoints."""
        if "summary_writer" in vars(self):
            self.summary_writer.flush()
        write_json(self.path / "results.json", results)
        self.delete_checkpoints()

    def delete_checkpoints(self) -> None:
        """Delete the `progress` subdirectory, if it exists."""
        shutil.rmtree(self.path / "progress", ignore_errors=True)

    def _initialize_directory(self, display_path: Path | str) -> None:
        """Prepare the locked directory for a new run, or release it and raise. Errors quote `display_path`."""
        if self.has_progress:
            self._release_lock()
            hint = "" if (self.path / "results.json").exists() else ", or continue with resume=true"
            raise InputError(
                f"out={display_path} is not empty, and a run never overwrites: choose a new directory{hint}"
            )
        try:
            self._delete_files()
            self._write_settings()
        except OSError:
            self._release_lock()
            raise

    def _is_progress_file(self, file: Path) -> bool:
        """Return False for the lock, an empty `episodes.jsonl`, and the settings and event files that a run wrote."""
        if file.name == "settings.json":
            with suppress(InputError):
                return "versions" not in read_json(file)  # another program's file must not be overwritten
        if file == self.episodes_path:
            return file.stat().st_size > 0
        if file.name == _LOCK_FILE_NAME:
            return False
        return not (file.match(_EVENT_FILE_PATTERN) and (self.path / "settings.json").exists())

    def _write_settings(self) -> None:
        content = {"settings": self.settings, "versions": _get_versions(), _FINGERPRINTS_KEY: self._fingerprints}
        write_json(self.path / "settings.json", content)

    def _write_curves(self) -> None:
        steps = sorted({step for curve in self.metric_curves.values() for step in curve})
        header = ["step", *self.metric_curves]
        rows = [[step, *(curve.get(step) for curve in self.metric_curves.values())] for step in steps]
        buffer = io.StringIO()
        csv.writer(buffer).writerows([header, *rows])
        write_atomic(self.path / "curves.csv", buffer.getvalue().encode())

    def _read_curves(self) -> MetricCurves:
        curves: MetricCurves = {}
        with suppress(FileNotFoundError), (self.path / "curves.csv").open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                step = int(row.pop("step"))
                for name, cell in row.items():
                    curve = curves.setdefault(name, {})
                    if cell:
                        curve[step] = float(cell)
        return curves

    def _delete_files(self) -> None:
        """Delete every file in the directory except the lock."""
        for file in self.path.iterdir():
            if file.name != _LOCK_FILE_NAME:
                file.unlink()

    def _release_lock(self) -> None:
        with suppress(OSError):  # on Windows the file is removed only by `release`
            (self.path / _LOCK_FILE_NAME).unlink()
        self._lock.release()


def has_task_output(path: Path | str | None, task: str) -> bool:
    """Return whether the run directory `path` was started by `task` and contains records or results."""
    if path is None:
        return False
    directory = Path(path).expanduser()
    settings_path = directory / "settings.json"
    if not settings_path.is_file():
        return False
    has_output = any(file.suffix == ".jsonl" or file.name == "results.json" for file in directory.iterdir())
    return has_output and task in read_json(settings_path).get(_FINGERPRINTS_KEY, {})


def require_same_fingerprint(stored: dict[str, Any], current: dict[str, Any]) -> None:
    """Raise an `InputError` that names the first key whose value differs between `stored` and `current`."""
    if isinstance(stored.get("settings"), dict):  # of a user's game; release 0.2.0 stored its credentials as they were
        stored = stored | {"settings": hash_credentials(stored["settings"])}
    for key in dict.fromkeys([*stored, *current]):
        if stored.get(key) == current.get(key):
            continue
        if key.endswith(" (by checksum)"):
            raise InputError(f"resuming requires the original {key.partition(' (')[0]}, but they have changed")
        raise InputError(f"resuming requires the original {key}={stored.get(key)}, not {current.get(key)}")


def _create_default_directory() -> str:
    """Create a uniquely named, timestamped directory under `runs/` and return its path."""
    Path("runs").mkdir(exist_ok=True)
    path = tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d_%H-%M-%S_"), dir="runs")
    Path(path).chmod(Path("runs").stat().st_mode)  # mkdtemp grants access to the owner only
    return path


def _is_empty_directory(path: Path) -> bool:
    return path.is_dir() and all(file.name == _LOCK_FILE_NAME for file in path.iterdir())


def _read_media_events(event_files: list[Path], last_step: int) -> dict[tuple[int, str], Any]:
    """Return the image and text events (example rounds) in `event_files` up to `last_step`, by step and tag."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    events: dict[tuple[int, str], Any] = {}
    for file in event_files:
        for event in LegacyEventFileLoader(str(file)).Load():
            if event.step > last_step:
                continue
            for value in event.summary.value:
                if value.HasField("image") or value.HasField("tensor"):
                    events.setdefault((event.step, value.tag), event)
    return events


def _get_versions() -> dict[str, str]:
    """Return the versions of Python and of those `_VERSIONED_PACKAGES` that are installed."""
    versions = {"python": platform.python_version()}
    for package in _VERSIONED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
