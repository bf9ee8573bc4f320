"""The RLlib config of the `Success` algorithm."""

import math
import secrets
from dataclasses import fields
from typing import Any, Self

import gymnasium
import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec
from ray.rllib.env.env_context import EnvContext

from refgame.envs.core import BatchedEnvCore
from refgame.experiments.cluster import PickledObject, compute_gpu_fraction
from refgame.experiments.ray_internals import OptionalBatchSizeMixin, find_env_creator, get_config_option
from refgame.experiments.rl.finetune_setup import FinetuneSetup, build_finetune_setup
from refgame.experiments.rl.population import get_module_role
from refgame.experiments.rl.rollout import make_training_env
from refgame.experiments.rl.settings import FinetuneSettings
from refgame.experiments.settings import RaySettings, resolve_game_and_settings
from refgame.games import InputError
from refgame.games.registry import DEFAULT_GAME
from refgame.utils.config import get_setting_specs, reject_unused_setting

from .learner import SuccessLearner
from .modules import AgentModule
from .runner import BatchedEnvRunner

# The fields of `FinetuneSettings` that have an equivalent in RLlib, or that only `FinetuneTrainer` reads.
_EXCLUDED_SETTINGS = {field.name for field in fields(RaySettings)} | {
    "lr",
    "num_learners",
    "validator",
    "validation_episodes",
    "snapshot_every",
}
_TRAINING_SETTINGS = [field.name for field in fields(FinetuneSettings) if field.name not in _EXCLUDED_SETTINGS]
# The options of `AlgorithmConfig` that `Success` would ignore, and that must therefore keep their defaults.
_UNSUPPORTED_OPTIONS = (
    "policies_to_train",
    "explore",
    "model_config",
    "evaluation_config",
    "custom_evaluation_function",
    "env_to_module_connector",
    "module_to_env_connector",
    "learner_connector",
    "evaluation_num_env_runners",
    "evaluation_parallel_to_training",
)
_SUPPORTED_ENVS_TEXT = (
    "one of refgame's, such as refgame/Speaker-v0, or a name from register_env for one of those in wrappers"
)


class SuccessConfig(OptionalBatchSizeMixin, AlgorithmConfig):
    """The config of `Success`. `training()` takes the settings of `task=finetune`; None means the game's default.

    Args:
        algo_class: a subclass of `Success` to build instead of `Success`.

    >>> SuccessConfig().environment("refgame/ColorsSpeaker-v0").training(kl=0.02).kl
    0.02
    """

    def __init__(self, algo_class: type | None = None) -> None:
        from .algorithm import Success  # deferred, because that module imports this one

        super().__init__(algo_class or Success)
        for name in (*_TRAINING_SETTINGS, "lr", "train_batch_size"):
            setattr(self, name, None)
        # A prebuilt `FinetuneSetup` that is used instead of the training settings. The resolved config clears it, so
        # that a copy of a built algorithm's config can take new settings. The name is a key in RLlib's checkpoints.
        self.prepared: PickledObject | None = None
        # `build_resolved_config` sets these two.
        self.finetune_setup: PickledObject | None = None
        self.env_creator: Any = None
        self.environment("refgame/Speaker-v0")
        self.env_runners(
            env_runner_cls=BatchedEnvRunner,
            create_local_env_runner=True,
            merge_env_runner_states=False,
            broadcast_env_runner_states=False,
        )
        self.fault_tolerance(max_num_env_runner_restarts=0)  # the local env runner takes over a failed runner's shard
        self.evaluation(evaluation_duration=3000)
        self.debugging(log_level="ERROR", log_sys_usage=False)

    def training(self, **settings: Any) -> Self:
        """Set `settings`, which are those of `task=finetune` or of `AlgorithmConfig.training`, and return `self`."""
        for name in settings.keys() & _TRAINING_SETTINGS:
            setattr(self, name, settings.pop(name))
        learning_rate = settings.get("lr")
        if isinstance(learning_rate, int | float):  # not a schedule
            get_setting_specs(FinetuneSettings)["lr"].parse_value(learning_rate)  # raises if it is out of range
        return super().training(**settings)

    def get_default_learner_class(self) -> type:
        """Return `SuccessLearner`."""
        return SuccessLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        """Return a placeholder spec, which `build_resolved_config` replaces with one spec per trained agent."""
        return RLModuleSpec(AgentModule)

    @classmethod
    def from_finetune_setup(cls, setup: FinetuneSetup, device: torch.device) -> SuccessConfig:
        """Return a config that trains `setup` on `device`, and move `setup` to the CPU. Ray must be running."""
        settings = setup.settings
        config = cls()
        gpu_fraction = compute_gpu_fraction(device, settings.workers + settings.num_learners, settings.ray_address)
        config.env_runners(num_env_runners=settings.workers, num_gpus_per_env_runner=gpu_fraction)
        gpus_per_learner = gpu_fraction if settings.num_learners else int(device.type == "cuda")
        config.learners(num_learners=settings.num_learners, num_gpus_per_learner=gpus_per_learner)
        config.prepared = PickledObject(setup.to(torch.device("cpu")))
        return config

    def build_resolved_config(self) -> SuccessConfig:
        """Return a frozen copy with the setup, environment creator, module specs and learning-rate schedule set."""
        self._reject_unsupported_options()
        config = self.copy(copy_frozen=False)
        config.prepared = None
        stored_env_creator = self.env_creator if self.prepared else None  # a checkpoint stores both
        config.env_creator = find_env_creator(self.env) or stored_env_creator
        setup = self.prepared.load_copy() if self.prepared else config._build_finetune_setup()
        module_specs = _build_module_specs(setup)
        config.finetune_setup = self.prepared or PickledObject(setup)
        config.multi_agent(policies=set(module_specs), policy_mapping_fn=lambda agent_id, *_: agent_id)
        config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=module_specs))
        if self.lr is None:
            settings = setup.settings
            config.training(lr=[[0, settings.lr], [settings.episodes, settings.lr / 10]])
        config.freeze()
        return config

    def _reject_unsupported_options(self) -> None:
        default_config = SuccessConfig()
        option_names = list(_UNSUPPORTED_OPTIONS)
        if self.finetune_setup is None:  # otherwise `build_resolved_config` has set the spec, not the user
            option_names.append("rl_module_spec")
        for name in option_names:
            if get_config_option(self, name) != get_config_option(default_config, name):
                reject_unused_setting(name, "on Success: leave it at its default")

    def _build_finetune_setup(self) -> FinetuneSetup:
        """Build the setup that this config's environment and training settings describe."""
        if self.env_creator:
            core = self._create_env_core()
            env_settings = _get_core_settings(core)
            words = core.vocabulary.words[1:]
        else:
            env_settings = self._get_registered_env_settings()
            words = None
        game_spec = env_settings.pop("game")
        overrides = self._merge_training_settings(env_settings)

        # RLlib's batch size is in episodes, so converting it to contexts needs the resolved value of `samples`.
        _, provisional_settings = resolve_game_and_settings(game_spec, FinetuneSettings, **overrides | {"contexts": 1})
        if self.train_batch_size_per_learner:
            episode_count = self.train_batch_size_per_learner * max(self.num_learners, 1)
            overrides["contexts"] = math.ceil(episode_count / provisional_settings.samples)
        game, settings = resolve_game_and_settings(game_spec, FinetuneSettings, **overrides)
        if self.minibatch_size and settings.algorithm == "reinforce":
            reject_unused_setting("minibatch_size", "on algorithm=reinforce, which takes one step a batch")
        return build_finetune_setup(game, settings, words)

    def _merge_training_settings(self, env_settings: dict[str, Any]) -> dict[str, Any]:
        """Return the keywords of `finetune`: `env_settings`, overridden by the values that `training()` has set."""
        overrides = dict(env_settings)
        role = overrides.pop("role")
        partner = overrides.pop("partner", None)
        env_reward_type = overrides.pop("own_reward", None)
        overrides |= {name: getattr(self, name) for name in _TRAINING_SETTINGS if getattr(self, name) is not None}
        overrides["seed"] = secrets.randbelow(2**31) if self.seed is None else self.seed

        is_pretrained = overrides.get("pretrained", True)
        if is_pretrained:
            overrides = {"learn": role} | overrides
        # An instantiated environment always has a partner, if only the default. With `pretrained=false` it is ignored.
        if is_pretrained or not self.env_creator:
            partner_key = "speaker" if role == "listener" else "partners"
            overrides = {partner_key: partner} | overrides
        learn = overrides.get("learn", "both")
        if env_reward_type and learn == "speaker" and self.algorithm != "gumbel":
            overrides = {"reward": env_reward_type} | overrides
        if (learn == "listener") != (role == "listener"):
            raise InputError(f"learn={learn} is incompatible with an environment for the {role}")
        return overrides

    def _create_env_core(self) -> BatchedEnvCore:
        """Call `env_creator` and return its environment's core. Reject the settings that the environment determines."""
        env = self.env_creator(EnvContext(self.env_config, 0))
        core = getattr(env.unwrapped, "core", None)
        if core is None:
            raise InputError(f"env={self.env} must be {_SUPPORTED_ENVS_TEXT}")
        for name in ("partners", "noise", "vocab_size"):
            if getattr(self, name) is not None:
                raise InputError(f"{name} is determined by env={self.env}: set it in the registered creator function")
        return core

    def _get_registered_env_settings(self) -> dict[str, Any]:
        """Return the keywords of the Gymnasium id `self.env`, overridden by `env_config`."""
        env_spec = gymnasium.registry.get(str(self.env).removeprefix("refgame.envs:"))
        if env_spec is None or env_spec.namespace != "refgame":
            raise InputError(f"env={self.env} must be {_SUPPORTED_ENVS_TEXT}")
        env_settings = {"game": DEFAULT_GAME} | env_spec.kwargs | self.env_config
        if env_settings["role"] == "speaker" and not isinstance(env_settings.get("partner", []), list | tuple):
            env_settings["partner"] = [env_settings["partner"]]
        return env_settings


def _get_core_settings(core: BatchedEnvCore) -> dict[str, Any]:
    """Return the role, partner, game and noise of `core`, and its reward type as `own_reward`."""
    return {
        "role": "listener" if core.speaker else "speaker",
        "partner": core.speaker or core.listeners,
        "game": core.game,
        "noise": core.noise.probability if core.noise else None,
        "own_reward": core.reward_type,
    }


def _build_module_specs(setup: FinetuneSetup) -> dict[str, RLModuleSpec]:
    """Return the spec of each agent that `setup` trains, by module id."""
    core = make_training_env(setup, 1, torch.device("cpu")).core
    module_specs = {}
    for module_id, agent in setup.create_initial_learners().items():
        role = get_module_role(module_id)
        module_specs[module_id] = RLModuleSpec(
            AgentModule,
            core.get_observation_space(role),
            core.get_action_space(role),
            model_config={"agent": PickledObject(agent)},
        )
    return module_specs
