"""The env runner of the `Success` algorithm."""

import math
from functools import partial
from typing import Any

import gymnasium
import ray
from gymnasium.vector import SyncVectorEnv, VectorEnv
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list

from refgame.experiments.rl.batch import RolloutBatch
from refgame.experiments.rl.population import get_module_id
from refgame.experiments.rl.rollout import RolloutCollector, make_training_env
from refgame.utils.devices import resolve_device

_EPISODE_CALLBACK_NAMES = (
    "on_episode_created",
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_sample_end",
)


class BatchedEnvRunner(EnvRunner):
    """An env runner that collects a batch as tensors. RLlib's default runners process each episode in Python."""

    config: Any
    env: Any

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        if self.worker_index:
            uses_gpu = bool(config.num_gpus_per_env_runner)
        else:  # the local env runner shares the device of a local learner
            uses_gpu = bool(config.num_gpus_per_learner) and not config.num_learners
        self.device = resolve_device("auto" if uses_gpu else "cpu")
        self.finetune_setup = config.finetune_setup.load_copy()
        self.module = config.rl_module_spec.build()
        self.callbacks = [callback_class() for callback_class in force_list(config.callbacks_class)]
        self.episodes: list[SingleAgentEpisode] = []  # of the current `sample` call, if a callback needs them
        self.make_env()
        self.device = self.rollout_collector.device  # a user's environment determines its device
        self.finetune_setup.to(self.device)
        self.module.foreach_module(lambda _, module: module.to(self.device))

    def make_env(self) -> None:
        """Create `env` and its `rollout_collector`, with `config.env_creator` if it is set."""
        settings = self.finetune_setup.settings
        env_creator = self.config.env_creator
        runner_count = self.config.num_env_runners
        env_context = EnvContext(self.config.env_config, self.worker_index or 0, num_workers=runner_count)
        if env_creator is None:
            contexts_per_runner = math.ceil(settings.contexts / max(runner_count, 1))
            self.env = make_training_env(self.finetune_setup, contexts_per_runner, self.device)
        else:
            self.env = env_creator(env_context)
            if not isinstance(self.env, VectorEnv):
                self.env = SyncVectorEnv([partial(env_creator, env_context)] * settings.samples)
        on_step = self._run_episode_callbacks if self._has_episode_callbacks() else None
        self.rollout_collector = RolloutCollector(self.finetune_setup, self.env, on_step)
        self._run_callback("on_environment_created", env=self.env, env_context=env_context)

    def sample(
        self, *, context_indices: range, speaker_index: int = 0, listener_index: int = 0, **kwargs: Any
    ) -> RolloutBatch:
        """Play `context_indices` with the population's agents at `speaker_index` and `listener_index`.

        Return the batch on the CPU.
        """
        speaker = self._get_trained_agent("speaker", speaker_index)
        listener = self._get_trained_agent("listener", listener_index)
        self.episodes = []
        self._requested_episode_count = len(context_indices) * self.finetune_setup.settings.samples
        batch = self.rollout_collector.collect_rollouts(speaker, listener, context_indices)
        self._run_callback("on_sample_end", samples=self.episodes)
        return batch.to_cpu()

    def get_metrics(self) -> Any:
        """Return the reduced metrics that callbacks have logged on this runner."""
        return self.metrics.reduce()

    def set_state(self, state: Any) -> None:
        """Load the module weights in `state`, if it has any."""
        if weights := state.get(COMPONENT_RL_MODULE):
            self.module.set_state(ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return an empty state: the weights come from the learner, and the random streams from the context indices."""
        return {}

    def get_spaces(self) -> dict[str, tuple[gymnasium.Space, gymnasium.Space]]:
        """Return the observation space and the action space of each module, by module id."""
        return {module_id: (module.observation_space, module.action_space) for module_id, module in self.module.items()}

    def assert_healthy(self) -> None:
        """Assert that the environment and the module have been created."""
        assert self.env and self.module

    def _get_trained_agent(self, role: str, agent_index: int) -> Any:
        """Return the population's agent at `agent_index`, or None if `role` is not trained."""
        if role not in self.finetune_setup.settings.learner_roles:
            return None
        return self.module[get_module_id(role, agent_index)].agent

    def _has_episode_callbacks(self) -> bool:
        """Return whether any callback receives episode objects, which take longer to build than the rollout itself."""
        for name in _EPISODE_CALLBACK_NAMES:
            if getattr(self.config, f"callbacks_{name}"):
                return True
            default_method = getattr(RLlibCallback, name)
            if any(getattr(type(callback), name) is not default_method for callback in self.callbacks):
                return True
        return False

    def _run_episode_callbacks(self, observations: dict, actions: Any, rewards: Any, infos: dict) -> None:
        """Build a one-step episode for each sub-environment of a batched step, and run its callbacks."""
        remaining_count = self._requested_episode_count - len(self.episodes)  # `env` may have more sub-environments
        for env_index, (action, reward) in enumerate(zip(actions[:remaining_count], rewards.tolist(), strict=False)):
            episode = SingleAgentEpisode()
            self.episodes.append(episode)
            run_callback = partial(
                self._run_callback, episode=episode, env=self.env, env_index=env_index, rl_module=self.module
            )
            run_callback("on_episode_created")
            observation = {name: column[env_index] for name, column in observations.items()}
            episode.add_env_reset(observation)
            run_callback("on_episode_start")
            info = {name: column[env_index] for name, column in infos.items() if not name.startswith("_")}
            episode.add_env_step(observation, action, reward, info, terminated=True)
            run_callback("on_episode_step")
            run_callback("on_episode_end", prev_episode_chunks=[])

    def _run_callback(self, callback_name: str, **kwargs: Any) -> None:
        """Call the callback objects' methods and the config's functions for `callback_name` with `kwargs`."""
        kwargs |= {"env_runner": self, "metrics_logger": self.metrics}
        make_callback(callback_name, self.callbacks, getattr(self.config, f"callbacks_{callback_name}"), kwargs=kwargs)
