"""The PettingZoo environment, in which the caller controls both the speaker and the listener.

An episode is one round, or a full repeated game if `repetitions` is set.
"""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.utils import seeding
from pettingzoo import AECEnv
from pettingzoo.utils import OrderEnforcingWrapper

from refgame.games.registry import DEFAULT_GAME

from .core import draw_seed, get_first_row
from .rendering import RENDER_MODES, render_envs
from .repeated import make_env_core


def two_seat_env(game: Any = DEFAULT_GAME, render_mode: str | None = None, **settings: Any) -> AECEnv:
    """Create a PettingZoo AEC environment. The agent `speaker` acts, then `listener`; each receives the reward once.

    Args:
        game: anything that `load_game` accepts.
        render_mode, settings: as for `SeatVectorEnv`.

    >>> env = two_seat_env("colors")
    >>> env.reset(seed=0)
    >>> env.agent_selection
    'speaker'
    """
    return OrderEnforcingWrapper(TwoAgentEnv(game, render_mode, **settings))


class TwoAgentEnv(AECEnv):
    """The unwrapped environment of `two_seat_env`: a `BatchedEnvCore` with one sub-environment and no partner."""

    metadata = {"name": "refgame_v0", "render_modes": RENDER_MODES, "render_fps": 1, "is_parallelizable": False}

    def __init__(self, game: Any, render_mode: str | None, **settings: Any) -> None:
        super().__init__()
        self.core = make_env_core(game, **settings)
        self.render_mode = render_mode
        self.possible_agents = ["speaker", "listener"]
        self.words = self.core.words
        self.observation_spaces = {role: self.core.get_observation_space(role) for role in self.possible_agents}
        self.action_spaces = {role: self.core.get_action_space(role) for role in self.possible_agents}
        self._is_seeded = False

    def observation_space(self, agent: str) -> Space:
        """Return the observation space of `agent`, which is `speaker` or `listener`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        """Return the action space of `agent`, which is `speaker` or `listener`."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> None:
        """Start the next episode, or the first episode of `seed` if it is set. `options` is ignored."""
        if seed is not None or not self._is_seeded:
            rng, _ = seeding.np_random(seed)
            self.core.seed_all_envs(draw_seed(rng), num_envs=1)
        self.core.start_episodes()
        self._is_seeded = True
        self.agents = list(self.possible_agents)
        self.agent_selection = "speaker"
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict[str, Any]] = {role: {} for role in self.agents}

    def observe(self, agent: str) -> dict[str, Any]:
        """Return the current observation of `agent`."""
        return get_first_row(self.core.get_observation(agent))

    def step(self, action: Any) -> None:
        """Apply the selected agent's `action`: the speaker's tokens, or the listener's candidate index."""
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
        elif self.agent_selection == "speaker":
            self._step_speaker(action)
        else:
            self._step_listener(action)

    def render(self) -> Any:
        """Return a frame of the current round, or None if `render_mode` is not set."""
        return render_envs(self.core, self.render_mode)[0] if self.render_mode else None

    def close(self) -> None:
        """Do nothing: the environment holds no resources."""

    def _step_speaker(self, action: Any) -> None:
        self._cumulative_rewards["speaker"] = 0.0
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self.core.step_speaker(np.asarray(action)[None])
        self.infos = {role: {"message": self.core.message_texts[0]} for role in self.agents}
        self.agent_selection = "listener"

    def _step_listener(self, action: Any) -> None:
        self.core.step_listener(np.asarray(action)[None])
        rewards, info = self.core.compute_rewards_and_info()
        self._cumulative_rewards["listener"] = 0.0
        self.rewards = dict.fromkeys(self.agents, float(rewards[0]))
        terminated = self.core.advance_round(np.ones(1, dtype=bool))
        self.terminations = dict.fromkeys(self.agents, bool(terminated[0]))
        self.infos = {role: get_first_row(info) for role in self.agents}
        self._accumulate_rewards()
        self.agent_selection = "speaker"
