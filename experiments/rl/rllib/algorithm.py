"""The RLlib algorithm that trains agents on communicative success."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_LEARNER_GROUP
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, LEARNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from refgame.experiments.cluster import restrict_learners_to_loopback, start_ray
from refgame.experiments.ray_internals import AlgorithmOverridesMixin
from refgame.experiments.rl.batch import RolloutBatch, concatenate_batches
from refgame.experiments.rl.finetune_setup import FinetuneSetup
from refgame.experiments.rl.losses import compute_advantages, compute_training_metrics
from refgame.experiments.rl.population import get_module_id, get_scheduled_replacements, sample_listener_indices
from refgame.experiments.rl.serialization import AlgorithmState, save_learners
from refgame.experiments.rl.validation import ValidationEvaluator

from .config import SuccessConfig

_PROGRESS_COUNTERS = ("contexts_played", "contexts_replaced_up_to")  # attributes of `Success`, and checkpoint keys


class Success(AlgorithmOverridesMixin, Algorithm):
    """Fine-tuning as an RLlib algorithm. In a training step, each pair plays the next contexts and is updated on them.

    Args:
        config: a `SuccessConfig`.
        kwargs: as for any RLlib algorithm.

    >>> algorithm = SuccessConfig().environment("refgame/ColorsSpeaker-v0").build_algo()  # doctest: +SKIP
    >>> algorithm.train()["env_runners"]["success"]  # doctest: +SKIP
    """

    config: Any
    learner_group: Any
    env_runner_group: Any
    contexts_played = 0  # also the index of the next context
    contexts_replaced_up_to = 0  # the value of `contexts_played` up to which agent replacements have been applied

    def __init__(self, config: Any = None, **kwargs: Any) -> None:
        config = self.get_default_config() if config is None else config
        # Otherwise RLlib would start Ray with its defaults, without the restriction to this machine.
        start_ray(workers=config.get("num_env_runners", 0) + config.get("num_learners", 0))
        # RLlib applies `log_level` only after it has logged its first warnings.
        logging.getLogger("ray.rllib").setLevel(config.get("log_level") or "ERROR")
        super().__init__(config, **kwargs)

    @classmethod
    def get_default_config(cls) -> SuccessConfig:
        """Return a new `SuccessConfig`."""
        return SuccessConfig()

    def setup(self, config: Any) -> None:
        """Resolve `config`, and create the env runners and the learners."""
        self.config = config.build_resolved_config()
        self._user_config = config.from_state(config.get_state() | {"prepared": None})
        with restrict_learners_to_loopback():
            super().setup(self.config)
        self._sync_weights()

    @property
    def finetune_setup(self) -> FinetuneSetup:
        """The local env runner's copy of the setup."""
        return self.env_runner_group.local_env_runner.finetune_setup

    @property
    def agents(self) -> dict[str, Any]:
        """The trained agents with their current weights, by module id."""
        modules = self.env_runner_group.local_env_runner.module
        return {module_id: module.agent for module_id, module in modules.items()}

    @property
    def episodes_played(self) -> int:
        """The number of training episodes so far, including those before a restored checkpoint."""
        return self.contexts_played * self.finetune_setup.settings.samples

    def save_agents(self, folder: Path | str) -> None:
        """Save the trained agents as plain data in the directory `folder`, which must not contain an agent yet."""
        save_learners(self.agents, Path(folder).expanduser(), self.finetune_setup, overwrite=False)

    def training_step(self) -> None:
        """Apply any due agent replacements, collect a rollout batch for each pair, and update the weights."""
        settings = self.finetune_setup.settings
        self._replace_agents()
        context_indices = self._get_next_context_indices()
        listener_indices = sample_listener_indices(context_indices.start, settings)
        batches = []
        for speaker_index, shard in enumerate(_split_range(context_indices, settings.population)):
            batch = self._collect_rollouts(shard, speaker_index, listener_indices[speaker_index])
            compute_advantages(batch, settings)
            batches.append(batch)
        self.contexts_played = context_indices.stop
        self._log_rollout_metrics(concatenate_batches(batches))
        self._update_learners(batches, listener_indices)

    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        """Return the validation metrics on `config.evaluation_duration` rounds, played without env wrappers."""
        device = self.env_runner_group.local_env_runner.device
        callback_kwargs = {"algorithm": self, "metrics_logger": self.metrics}
        make_callback(
            "on_evaluate_start", self.callbacks, self.config.callbacks_on_evaluate_start, kwargs=callback_kwargs
        )
        evaluator = ValidationEvaluator(self.finetune_setup, device, self.config.evaluation_duration)
        metrics = evaluator.compute_validation_metrics(self.agents)
        env_runner_results = dict.fromkeys(("success", "episode_return_mean"), metrics["success/own"])
        results = metrics | {ENV_RUNNER_RESULTS: env_runner_results}
        callback_kwargs["evaluation_metrics"] = results
        make_callback("on_evaluate_end", self.callbacks, self.config.callbacks_on_evaluate_end, kwargs=callback_kwargs)
        return results

    def set_weights(self, weights: dict[str, Any]) -> None:
        """Load `weights`, which are keyed by module id, into the learners and the env runners."""
        self.learner_group.set_weights(weights)
        self._sync_weights()

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return RLlib's state, with the progress counters under `position`."""
        counters = {name: getattr(self, name) for name in _PROGRESS_COUNTERS}
        return super().get_state(*args, **kwargs) | {"position": counters}

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore `state`, a result of `get_state`."""
        super().set_state(state)
        for name, context_count in state.get("position", {}).items():
            setattr(self, name, context_count)
        self._sync_weights()

    def get_checkpoint_state(self) -> AlgorithmState:
        """Return the weights, optimizer state and progress counters as plain data, which loads without running code."""
        learner_state = self.learner_group.get_state(components=["learner/rl_module", "learner/optimizer"])["learner"]
        return AlgorithmState(
            learner={name: _to_tensors(learner_state[name]) for name in ("rl_module", "optimizer")},
            contexts_played=self.contexts_played,
            contexts_replaced_up_to=self.contexts_replaced_up_to,
        )

    def set_checkpoint_state(self, state: AlgorithmState) -> None:
        """Restore `state`, a result of `get_checkpoint_state`."""
        counters = {name: state.get(name, 0) for name in _PROGRESS_COUNTERS}
        self.set_state({COMPONENT_LEARNER_GROUP: {"learner": state["learner"]}, "position": counters})

    def get_checkpointable_components(self) -> list[tuple[str, Any]]:
        """Return only the learner group, because the env runners are stateless."""
        return [(COMPONENT_LEARNER_GROUP, self.learner_group)]

    def get_ctor_args_and_kwargs(self) -> tuple[tuple, dict[str, Any]]:
        """Return the constructor arguments for a checkpoint.

        They include the setup and the environment creator, so restoring needs no agent files and no `register_env`.
        """
        resolved_values = {"prepared": self.config.finetune_setup, "env_creator": self.config.env_creator}
        config_state = self._user_config.get_state() | resolved_values
        return (config_state,), {}

    def get_auto_filled_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return RLlib's standard result fields, with the user's `config`: the resolved one contains the weights."""
        return super().get_auto_filled_metrics(*args, **kwargs) | {"config": self._user_config.to_dict()}

    def _get_next_context_indices(self) -> range:
        """Return the next step's context indices. Only the step that reaches `settings.episodes` is truncated."""
        settings = self.finetune_setup.settings
        start = self.contexts_played
        stop = start + settings.contexts * settings.population
        planned_context_count = math.ceil(settings.episodes / settings.samples)
        if start < planned_context_count:
            stop = min(stop, planned_context_count)
        return range(start, stop)

    def _collect_rollouts(self, context_indices: range, speaker_index: int, listener_index: int) -> RolloutBatch:
        """Play `context_indices` with one pair of the population, in one shard per healthy remote env runner.

        The local env runner plays the shard of a runner that fails, and everything if there are no remote runners.
        """
        runner_group = self.env_runner_group
        runner_ids = runner_group.healthy_worker_ids()
        shards = _split_range(context_indices, max(len(runner_ids), 1))
        shards_by_runner_id = dict(zip(runner_ids, shards, strict=False))

        # Ray pickles these functions, so they must not refer to `self`.
        def sample_shard(runner: Any, shard: range) -> tuple[RolloutBatch, Any]:
            batch = runner.sample(context_indices=shard, speaker_index=speaker_index, listener_index=listener_index)
            return batch, runner.get_metrics()

        def sample_assigned_shard(runner: Any) -> tuple[range, tuple[RolloutBatch, Any]]:
            shard = shards_by_runner_id[runner.worker_index]
            return shard, sample_shard(runner, shard)

        remote_results = []
        if runner_ids:
            remote_results = runner_group.foreach_env_runner(
                sample_assigned_shard, local_env_runner=False, remote_worker_ids=list(shards_by_runner_id)
            )
        results_by_shard = dict(remote_results)
        local_runner = runner_group.local_env_runner
        results = [results_by_shard.get(shard) or sample_shard(local_runner, shard) for shard in shards]
        self.metrics.aggregate([metrics for _, metrics in results], key=ENV_RUNNER_RESULTS)
        return concatenate_batches([batch for batch, _ in results])

    def _update_learners(self, batches: list[RolloutBatch], listener_indices: list[int]) -> None:
        """Run the gradient steps on `batches`, one per speaker, which were played with `listener_indices`."""
        settings = self.finetune_setup.settings
        max_row_count = max(map(len, batches))
        rows_per_learner = math.ceil(max_row_count / max(self.config.num_learners, 1))
        if self.config.minibatch_size:  # in episodes, whereas a row is a context
            rows_per_minibatch = math.ceil(self.config.minibatch_size / settings.samples)
        else:
            rows_per_minibatch = math.ceil(rows_per_learner / settings.minibatches)
        results = self.learner_group.update(
            batch=_to_multi_agent_batch(batches, listener_indices, settings.learner_roles[0]),
            minibatch_size=min(rows_per_minibatch, rows_per_learner),
            num_epochs=settings.num_epochs,
            shuffle_batch_per_epoch=self.config.shuffle_batch_per_epoch,
            timesteps={NUM_ENV_STEPS_SAMPLED_LIFETIME: self.episodes_played},
        )
        self.metrics.aggregate(results, key=LEARNER_RESULTS)
        self._sync_weights()

    def _log_rollout_metrics(self, batch: RolloutBatch) -> None:
        """Log the means and the episode count of `batch` under RLlib's keys, and set `training_metrics`."""
        self.training_metrics = compute_training_metrics(batch, self.finetune_setup.settings)
        means = {
            "success": float(batch.success.mean()),
            "episode_return_mean": float(batch.env_reward.mean()),
            "episode_len_mean": 1.0,
        }
        for tag, value in (means | self.training_metrics).items():
            self.metrics.log_value((ENV_RUNNER_RESULTS, *tag.split("/")), float(value), window=1)
        episode_count = batch.env_reward.numel()
        for name in ("num_episodes", "num_env_steps_sampled"):
            self.metrics.log_value((ENV_RUNNER_RESULTS, name), episode_count, reduce="sum")
            self.metrics.log_value((ENV_RUNNER_RESULTS, f"{name}_lifetime"), episode_count, reduce="lifetime_sum")

    def _replace_agents(self) -> None:
        """Apply the replacements that became due during the previous training step.

        This runs before a step instead of after one, so that an agent is never evaluated or saved untrained.
        """
        settings = self.finetune_setup.settings
        previous_episode_count = self.contexts_replaced_up_to * settings.samples
        replacements = get_scheduled_replacements(previous_episode_count, self.episodes_played, settings)
        for module_id, serial_number in replacements:
            self.learner_group.foreach_learner(
                lambda learner, module_id=module_id, number=serial_number: learner.replace_agent(module_id, number)
            )
            self._sync_weights()
        self.contexts_replaced_up_to = self.contexts_played

    def _sync_weights(self) -> None:
        """Copy the learners' weights to all env runners."""
        self.env_runner_group.sync_weights(from_worker_or_learner_group=self.learner_group, timeout_seconds=None)


def _split_range(indices: range, max_shard_count: int) -> list[range]:
    """Split `indices` into at most `max_shard_count` consecutive, non-empty ranges."""
    shard_size = math.ceil(len(indices) / max_shard_count)
    return [indices[start : start + shard_size] for start in range(0, len(indices), shard_size)]


def _to_multi_agent_batch(batches: list[RolloutBatch], listener_indices: list[int], role: str) -> MultiAgentBatch:
    """Convert each pair's batch to a `SampleBatch` with its `listener_index`, under the module id of its `role`."""
    sample_batches = {}
    for pair_index, batch in enumerate(batches):
        listener_index = np.full(len(batch), listener_indices[pair_index])
        columns = batch.to_arrays() | {"listener_index": listener_index}
        sample_batches[get_module_id(role, pair_index)] = SampleBatch(columns)
    return MultiAgentBatch(sample_batches, sum(map(len, batches)))


def _to_tensors(state: Any) -> Any:
    """Convert the NumPy values in the nested dictionary `state` to tensors."""
    if isinstance(state, dict):
        return {name: _to_tensors(value) for name, value in state.items()}
    return torch.tensor(state) if isinstance(state, np.ndarray | np.generic) else state
