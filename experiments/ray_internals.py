"""Every use of Ray's private names. Review this module when the required version of Ray changes.

It imports Ray only inside functions, because `start_ray` must set environment variables before Ray is imported.
"""

import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from refgame.utils.errors import InputError

# The options of `AlgorithmConfig` that have a public setter but no public attribute.
_PRIVATE_OPTION_ATTRIBUTES = {
    "model_config": "_model_config",
    "rl_module_spec": "_rl_module_spec",
    "env_to_module_connector": "_env_to_module_connector",
    "module_to_env_connector": "_module_to_env_connector",
    "learner_connector": "_learner_connector",
}


def disable_cluster_mode() -> None:
    """Make the Ray instances that this process starts listen on loopback only. Raise `InputError` if it cannot."""
    from ray._private import ray_constants

    # Ray reads this constant from the environment at import time, which may have been before this call.
    if not hasattr(ray_constants, "ENABLE_RAY_CLUSTER"):
        raise InputError(
            "this version of Ray cannot be restricted to loopback: install the version that refgame requires"
        )
    ray_constants.ENABLE_RAY_CLUSTER = False


def patch_torch_process_group(rendezvous_uri: str) -> AbstractContextManager:
    """Return a context in which Ray's PyTorch process groups use loopback, and the file store at `rendezvous_uri`."""
    import ray.train.torch.config as torch_backend

    def setup_process_group(**group_options: Any) -> None:
        # This runs on a worker, where the import yields the unpatched function.
        from ray.train.torch.config import _setup_torch_process_group

        loopback_interface = socket.if_indextoname(1)
        os.environ.update(GLOO_SOCKET_IFNAME=loopback_interface, NCCL_SOCKET_IFNAME=loopback_interface)
        _setup_torch_process_group(**group_options | {"init_method": rendezvous_uri})

    return mock.patch.object(torch_backend, "_setup_torch_process_group", setup_process_group)


def find_env_creator(env_name: Any) -> Callable[..., Any] | None:
    """Return the function that `ray.tune.register_env` has registered as `env_name`, or None."""
    from ray.tune.registry import ENV_CREATOR, _global_registry

    if isinstance(env_name, str) and _global_registry.contains(ENV_CREATOR, env_name):
        return _global_registry.get(ENV_CREATOR, env_name)
    return None


def get_config_option(config: Any, option_name: str) -> Any:
    """Return the value of `option_name` in the `AlgorithmConfig` `config`, without any default that RLlib derives."""
    return getattr(config, _PRIVATE_OPTION_ATTRIBUTES.get(option_name, option_name))


class OptionalBatchSizeMixin:
    """Allows an `AlgorithmConfig` to leave its batch size unset. It must precede that class among the bases."""

    train_batch_size: int | None
    num_learners: int
    _train_batch_size_per_learner: int | None

    @property
    def train_batch_size_per_learner(self) -> int | None:
        """The batch size per learner worker, in episodes. None means the game's default."""
        if self._train_batch_size_per_learner:
            return self._train_batch_size_per_learner
        if not self.train_batch_size:
            return self.train_batch_size
        return self.train_batch_size // max(self.num_learners, 1)

    @train_batch_size_per_learner.setter
    def train_batch_size_per_learner(self, episode_count: int) -> None:
        self._train_batch_size_per_learner = episode_count


class AlgorithmOverridesMixin:
    """Overrides private methods of `Algorithm`. It must precede that class among the bases."""

    _storage: Any  # set in a Tune trial

    def _setup_logdir(self) -> None:
        """Outside Tune, use a temporary log directory instead of one under `~/ray_results`."""
        if self._storage:
            super()._setup_logdir()  # type: ignore[misc]
        else:
            self._temporary_log_directory = tempfile.TemporaryDirectory()
            self._logdir = self._temporary_log_directory.name

    @classmethod
    def _should_create_evaluation_env_runners(cls, eval_config: Any) -> bool:
        """Return False, because `Success.evaluate` uses no env runners."""
        return False


class NoDDPMixin:
    """Disables DDP in a `TorchLearner`. It must precede that class among the bases."""

    def _make_modules_ddp_if_necessary(self) -> None:
        """Do nothing: DDP synchronizes only what passes through one module's `forward`, and a loss uses two agents."""
