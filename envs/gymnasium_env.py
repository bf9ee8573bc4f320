"""Gymnasium environments, in which the caller controls one role and a partner agent plays the other.

A step is one round. An episode is one round, or a full repeated game if `repetitions` is set.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from refgame.agents.compatibility import find_incompatibility
from refgame.games.records import Record
from refgame.utils.errors import InputError, require_choice

from .core import BatchedEnvCore, RoundRequest, RoundState, draw_seed, get_first_row
from .rendering import RENDER_MODES, render_envs
from .repeated import make_env_core


class SeatVectorEnv(VectorEnv):
    """A Gymnasium vector environment that plays the rounds of all its sub-environments as one batch.

    Args:
        num_envs: the number of sub-environments.
        game: anything that `load_game` accepts.
        role: the role that you control, `speaker` or `listener`.
        partner: the agent that plays the other role; by default `l0` or `s0`.
        render_mode: `rgb_array` or `ansi`.
        autoreset_mode: as in Gymnasium. By default, the step after an episode is a reset with reward 0. With
            `"SameStep"`, every step is a round.
        settings: `word_cost`, `reward`, `noise`, `decoding`, `vocabulary`, `split`, `repetitions`, `device`, and the
            game's settings, such as `context_size`.

    >>> envs = gymnasium.make_vec("refgame/ColorsListener-v0", 8)
    >>> observations, info = envs.reset(seed=0)
    >>> envs.step(envs.action_space.sample())[1].shape  # the rewards
    (8,)
    """

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES, "render_fps": 1}

    def __init__(
        self,
        num_envs: int,
        game: Any,
        role: str,
        partner: Any = None,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        if render_mode is not None:
            require_choice("render_mode", render_mode, RENDER_MODES)
        self.core = _make_core_with_partner(game, role, partner, settings)
        self.num_envs = num_envs
        self.role = role
        self.render_mode = render_mode
        self.words = self.core.words
        self.max_message_length = self.core.max_message_length
        self.device = self.core.device
        self.metadata = self.metadata | {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self.single_observation_space = self.core.get_observation_space(role)
        self.single_action_space = self.core.get_action_space(role)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._active_mask: np.ndarray | None = None  # [env]: True where an episode is running; None before any reset
        self._observation: dict[str, np.ndarray] = {}

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start new episodes, and return the observation and the info.

        Args:
            seed: one seed for the batch, or a list with which each sub-environment plays the same episodes as a
                `SeatEnv` with its seed.
            options: `reset_mask [env]` selects the sub-environments to reset, and `deal` is a `RoundRequest`.
        """
        options = options or {}
        reset_mask = options.get("reset_mask", np.ones(self.num_envs, dtype=bool))
        if not isinstance(reset_mask, np.ndarray) or reset_mask.shape != (self.num_envs,) or reset_mask.dtype != bool:
            raise InputError(f"reset_mask must be an array of {self.num_envs} booleans")
        if self._active_mask is None and not reset_mask.all():
            raise gymnasium.error.ResetNeeded("call reset() for all sub-environments before passing a reset_mask")
        self._seed_envs(seed, reset_mask)
        self._active_mask = reset_mask.copy() if self._active_mask is None else self._active_mask | reset_mask
        return self._start_episodes(reset_mask, options.get("deal"))

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Play one round with `actions`: the speaker's tokens `[env, word]` or the listener's choices `[env]`."""
        autoreset_mode = self.metadata["autoreset_mode"]
        active_mask = self._active_mask
        if active_mask is None or (autoreset_mode == AutoresetMode.DISABLED and not active_mask.all()):
            raise gymnasium.error.ResetNeeded("no episode is running: call reset() first")
        truncated = np.zeros(self.num_envs, dtype=bool)
        if active_mask.any():
            rewards, terminated, info = self._play_round(actions, active_mask)
        else:
            rewards = np.zeros(self.num_envs)
            terminated = np.zeros(self.num_envs, dtype=bool)
            info = {}

        if autoreset_mode == AutoresetMode.SAME_STEP and terminated.any():
            observation, info = self._autoreset_same_step(terminated, info)
            return observation, rewards, terminated, truncated, info
        self._active_mask = ~terminated
        if active_mask.all():
            return _copy_observation(self._observation), rewards, terminated, truncated, info
        # Next-step autoreset, of the sub-environments that terminated in the previous step.
        observation, reset_info = self._start_episodes(~active_mask)
        return observation, rewards, terminated, truncated, _merge_infos(info, reset_info)

    def render(self) -> tuple[Any, ...] | None:
        """Return one frame per sub-environment, or None if `render_mode` is not set."""
        return tuple(render_envs(self.core, self.render_mode)) if self.render_mode else None

    def get_round_state(self) -> RoundState:
        """Return the rounds of the last `reset`, and their outcomes if `step` has played them. No wrapper applies."""
        core = self.core
        return RoundState(core.round_request, core.round_batch, core.message_tokens, core.outcomes)

    def get_episode_records(self) -> list[Record]:
        """Return a record of each sub-environment's current round. `choice` is None until the listener has acted."""
        return self.core.get_episode_records()

    def _play_round(self, actions: Any, active_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Apply `actions`, and return the rewards, terminations and info, all zero where `active_mask` is False."""
        if self.role == "speaker":
            self.core.step_speaker(actions)
        else:
            self.core.step_listener(actions)
        rewards, info = self.core.compute_rewards_and_info()
        rewards = rewards * active_mask
        info = _add_info_masks(info, active_mask)
        terminated = self.core.advance_round(active_mask)
        if "repetition" in info:  # the observation has feedback on this round, and may already show the next one
            self._observation = self.core.get_observation(self.role)
            continuing_mask = active_mask & ~terminated
            if self.role == "listener" and continuing_mask.any():
                info |= _add_info_masks({"next_message": self.core.message_texts.copy()}, continuing_mask)
        return rewards, terminated, info

    def _autoreset_same_step(self, terminated: np.ndarray, step_info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Reset the `terminated` sub-environments. Return the observation, and the info with the `final_*` keys."""
        rows = zip(*self._observation.values(), strict=True)
        env_observations = (dict(zip(self._observation, row, strict=True)) for row in rows)
        final_values = {
            "final_obs": np.fromiter(env_observations, object, self.num_envs),
            "final_info": _filter_info(step_info, terminated),
        }
        observation, reset_info = self._start_episodes(terminated)
        continuing_info = _filter_info(step_info, ~terminated)
        reset_info |= _add_info_masks(final_values, terminated)
        return observation, _merge_infos(continuing_info, reset_info)

    def _seed_envs(self, seed: int | Sequence[int | None] | None, reset_mask: np.ndarray) -> None:
        """Apply the `seed` argument of `reset` to the sub-environments in `reset_mask`."""
        if isinstance(seed, int | np.integer):
            if reset_mask.all():
                self._seed_all_envs(int(seed))
                return
            seed = range(seed, seed + self.num_envs)
        if self._active_mask is None:
            self._seed_all_envs(None)
        if seed is None:
            return
        if len(seed) != self.num_envs:
            raise InputError(f"there are {len(seed)} seeds for {self.num_envs} environments")
        for env_index, env_seed in enumerate(seed):
            if env_seed is not None and reset_mask[env_index]:
                rng, _ = seeding.np_random(int(env_seed))
                self.core.seed_single_env(env_index, draw_seed(rng))

    def _seed_all_envs(self, seed: int | None) -> None:
        super().reset(seed=seed)  # seeds `np_random`
        self.core.seed_all_envs(draw_seed(self.np_random), self.num_envs)

    def _start_episodes(self, env_mask: np.ndarray, request: RoundRequest | None = None) -> tuple[Any, dict[str, Any]]:
        """Start the rounds of `request`, or else the next episodes in `env_mask`. Return the observation and info."""
        if request:
            self.core.start_requested_rounds(request, self.num_envs)
        else:
            self.core.start_episodes(env_mask)
        self._observation = self.core.get_observation(self.role)
        info = {"message": self.core.message_texts.copy()} if self.role == "listener" else {}
        return _copy_observation(self._observation), _add_info_masks(info, env_mask)


class SeatEnv(gymnasium.Env):
    """A Gymnasium environment in which you control one role. It wraps a `SeatVectorEnv` with `num_envs=1`.

    Args:
        settings: `game`, `role`, `partner` and the other arguments of `SeatVectorEnv`.

    >>> env = gymnasium.make("refgame/ColorsListener-v0", partner="s1")
    >>> observation, info = env.reset(seed=0)
    >>> env.step(0)[1] in (0, 1)  # the reward
    True
    """

    metadata = SeatVectorEnv.metadata

    def __init__(self, **settings: Any) -> None:
        self.vector_env = SeatVectorEnv(1, autoreset_mode=AutoresetMode.DISABLED, **settings)
        self.observation_space = self.vector_env.single_observation_space
        self.action_space = self.vector_env.single_action_space
        self.render_mode = self.vector_env.render_mode
        self.words = self.vector_env.words
        self.core = self.vector_env.core

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start the next episode, or the first episode of `seed`, with `options` as for `SeatVectorEnv.reset`."""
        super().reset(seed=seed)
        observation, info = self.vector_env.reset(seed=seed, options=options)
        return get_first_row(observation), _unbatch_info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Play one round with `action`: the speaker's tokens `[word]` or the listener's candidate index."""
        observation, rewards, terminated, _, info = self.vector_env.step(np.asarray(action)[None])
        return get_first_row(observation), float(rewards[0]), bool(terminated[0]), False, _unbatch_info(info)

    def render(self) -> Any:
        """Return a frame of the current round, or None if `render_mode` is not set."""
        frames = self.vector_env.render()
        return frames[0] if frames else None


def _make_core_with_partner(game: Any, role: str, partner: Any, settings: dict[str, Any]) -> BatchedEnvCore:
    """Create a core for `game` in which the caller plays `role`, and `partner` or its default plays the other role."""
    if settings.keys() & {"speaker", "listener"}:
        raise InputError(f"speaker= and listener= are not accepted with role={role}: set the other agent with partner=")
    if isinstance(partner, list | tuple) and (role != "speaker" or not partner):
        raise InputError(
            "partner= takes one agent, or with role=speaker a non-empty list of listeners; "
            f"got a list of {len(partner)} with role={role}"
        )
    partner_role = "listener" if role == "speaker" else "speaker"
    if partner is not None:
        return make_env_core(game, **settings | {partner_role: partner})

    default_name = "l0" if role == "speaker" else "s0"
    default_settings: dict[str, Any] = {**settings, partner_role: default_name}
    core = make_env_core(game, **default_settings)
    agent = core.speaker or core.listeners[0]
    words = core.words[1:-1]  # without padding and the unknown word
    if agent and find_incompatibility(agent, core.game, message_texts=words):
        raise InputError(f"the default partner, {default_name}, does not know this vocabulary: name one with partner=")
    return core


def _copy_observation(observation: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: column.copy() for name, column in observation.items()}


def _add_info_masks(info: dict[str, Any], env_mask: np.ndarray) -> dict[str, Any]:
    """Return `info` in Gymnasium's vector format, with a copy of `env_mask [env]` under `_key` for each key.

    The arrays of `info` are modified in place: they hold 0 or None where `env_mask` is False.
    """
    if not env_mask.all():
        for column in info.values():
            if not isinstance(column, dict):
                column[~env_mask] = None if column.dtype == object else 0
    return info | {f"_{name}": env_mask.copy() for name in info}


def _filter_info(info: dict[str, Any], env_mask: np.ndarray) -> dict[str, Any]:
    """Return the vector `info` restricted to the sub-environments in `env_mask [env]`."""
    if env_mask.all():
        return info
    if not env_mask.any():
        return {}
    filtered_info: dict[str, Any] = {}
    for name, column in info.items():
        if not name.startswith("_"):
            filtered_info |= _add_info_masks({name: column.copy()}, info[f"_{name}"] & env_mask)
    return filtered_info


def _merge_infos(step_info: dict[str, Any], reset_info: dict[str, Any]) -> dict[str, Any]:
    """Merge the vector infos of the stepped and of the reset sub-environments. Only `message` can be in both."""
    info = step_info | reset_info
    if "message" in step_info and "message" in reset_info:
        info["message"] = np.where(step_info["_message"], step_info["message"], reset_info["message"])
        info["_message"] = step_info["_message"] | reset_info["_message"]
    return info


def _unbatch_info(info: dict[str, Any]) -> dict[str, Any]:
    """Return the first sub-environment's values in the vector `info` as Python objects, without the mask keys."""
    return {name: column.item(0) for name, column in info.items() if not name.startswith("_")}
