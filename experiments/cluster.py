"""Starts Ray with networking restricted to this machine, and serializes objects for its workers."""

import atexit
import ipaddress
import logging
import math
import os
import pickle
import secrets
import shutil
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from refgame.games import InputError
from refgame.utils.devices import resolve_device
from refgame.utils.errors import is_user_exception, summarize_error

from .ray_internals import disable_cluster_mode, patch_torch_process_group

_HOME_VARIABLES = ("HOME", "USERPROFILE")


@cache
def _build_local_environment() -> dict[str, str]:
    """Return the environment variables that restrict Ray to this machine. Creates a temporary home directory once."""
    # Ray skips its cloud metadata query if the home directory contains a cluster config.
    home_directory = Path(tempfile.mkdtemp(prefix="refgame-ray-"))
    atexit.register(shutil.rmtree, home_directory, ignore_errors=True)
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
        **dict.fromkeys(_HOME_VARIABLES, str(home_directory)),
        # Caches and user-installed packages must still resolve under the real home directory.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
    }


@contextmanager
def restrict_ray_to_loopback() -> Iterator[None]:
    """Make Ray processes that start in this context listen on loopback only, and contact no other host.

    By default, Ray listens on every interface, queries cloud metadata addresses and may send usage reports.
    """
    with mock.patch.dict(os.environ, _build_local_environment()):
        disable_cluster_mode()
        yield


def start_ray(address: str | None = None, workers: int = 0) -> None:
    """Start Ray on this machine only, or join a cluster. If Ray is already running in this process, reuse it.

    Args:
        address: the `HOST:PORT` of a cluster to join.
        workers: the number of workers that will be requested. Raises `InputError` if Ray has fewer CPUs.

    >>> start_ray(workers=2)  # doctest: +SKIP
    """
    logging_options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    if address is None:
        # Only Ray's services need the temporary home directory. Workers run user code, so they get the real one.
        home_variables = {name: os.environ.get(name) or str(Path.home()) for name in _HOME_VARIABLES}
        with restrict_ray_to_loopback():
            import ray

            if not ray.is_initialized():
                _require_cpus(workers, os.cpu_count() or 1)
                ray.init("local", include_dashboard=False, runtime_env={"env_vars": home_variables}, **logging_options)
    else:
        import ray

        try:
            ray.init(address, ignore_reinit_error=True, **logging_options)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"ray.address={address} could not be joined: {summarize_error(error)}") from None
    if callable(sigterm_handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, sigterm_handler)  # Ray installs a handler that dumps a native stack trace
    _require_cpus(workers, int(ray.cluster_resources().get("CPU", 0)))


def _require_cpus(worker_count: int, cpu_count: int) -> None:
    if worker_count > cpu_count:
        raise InputError(f"workers={worker_count} needs a CPU for each, and Ray has {cpu_count}")


def compute_gpu_fraction(device: str | torch.device, worker_count: int, address: str | None) -> float:
    """Return the fraction of a GPU that each of `worker_count` workers requests from Ray; 0 if they run on CPUs.

    Ray also counts GPUs that PyTorch cannot use, so without a cluster `address` they count only if CUDA is available.
    """
    import ray

    gpu_count = ray.cluster_resources().get("GPU", 0) if address or torch.cuda.is_available() else 0
    if str(device) == "cpu" or not (gpu_count and worker_count):
        resolve_device(device)  # raises for device="cuda" on a machine without a GPU
        return 0.0
    workers_per_gpu = math.ceil(worker_count / gpu_count)
    return int(1000 / workers_per_gpu) / 1000  # rounded down, so that the fractions sum to at most 1


@contextmanager
def restrict_learners_to_loopback() -> Iterator[None]:
    """Make RLlib's remote learners that start in this context communicate over loopback only, if Ray is local.

    PyTorch's default rendezvous uses a TCP store that listens on every interface. This replaces it with a file store.
    """
    import ray

    if not ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:  # a cluster that the user joined
        yield
        return
    rendezvous_uri = (Path(_build_local_environment()["HOME"]) / secrets.token_hex(8)).as_uri()
    with patch_torch_process_group(rendezvous_uri):
        yield


@contextmanager
def manage_actors(actors: list[Any]) -> Iterator[None]:
    """Kill the Ray `actors` on exit, and re-raise their input and I/O errors as if they occurred in this process."""
    import ray

    try:
        yield
    except ray.exceptions.RayTaskError as error:
        cause = error.cause
        if isinstance(cause, InputError) or (isinstance(cause, OSError) and not is_user_exception(cause)):
            raise cause from None
        error.__notes__ = getattr(cause, "__notes__", [])
        raise
    finally:
        for actor in actors:
            ray.kill(actor)


class PickledObject:
    """An object serialized for Ray's workers. `deepcopy` returns it as is, since RLlib copies its config many times."""

    def __init__(self, value: Any) -> None:
        import ray.cloudpickle

        try:
            self._pickled_bytes = ray.cloudpickle.dumps(value)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"an agent or game cannot be sent to Ray ({summarize_error(error)}): "
                "pass its class or import path instead of the object, so that each worker constructs it"
            ) from None

    def __deepcopy__(self, memo: dict) -> PickledObject:
        return self

    def load_copy(self) -> Any:
        """Return a newly deserialized copy of the object."""
        return pickle.loads(self._pickled_bytes)


def put_in_object_store(value: Any) -> Any:
    """Put `value` in Ray's object store and return its `ObjectRef`."""
    import ray

    PickledObject(value)  # raises an InputError if `value` cannot be pickled
    return ray.put(value)
