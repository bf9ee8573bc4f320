"""The environment core for repeated games, in which an episode has several rounds."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from refgame.games import InputError
from refgame.games.repeated import append_turn, build_turn_rounds, make_empty_history
from refgame.games.rounds import gather_rows
from refgame.utils.errors import MAX_REPETITIONS, require_range

from .core import BatchedEnvCore, RoundRequest


def make_env_core(game: Any, repetitions: int | None = None, **settings: Any) -> BatchedEnvCore:
    """Create the core for `game` with `settings`: for single rounds if `repetitions` is None, else a repeated game."""
    if repetitions is None:
        return BatchedEnvCore(game, **settings)
    return RepeatedGameEnvCore(game, repetitions, **settings)


class RepeatedGameEnvCore(BatchedEnvCore):
    """A core in whose episodes each candidate is the target `repetitions` times.

    The observations of both roles include feedback on the previous round: the count `rounds_played`, the
    `last_message` as it was received, and the features of the `last_target` and of the `last_choice`. All are zero
    before the first round.
    """

    def __init__(self, game: Any, repetitions: int, **settings: Any) -> None:
        super().__init__(game, **settings)
        require_range("repetitions", repetitions, 1, MAX_REPETITIONS)
        if self.round_sampler.recorded_rounds:
            raise InputError(f"repetitions={repetitions} requires sampled rounds, but partner=human replays a corpus")
        self.rounds_per_episode = repetitions * self.game.context_size
        self._feedback: dict[str, np.ndarray] = {}  # by observation key; allocated by the first reset

    def get_observation_space(self, role: str) -> spaces.Dict:
        """Return the observation space of one sub-environment for `role`, including the feedback."""
        return spaces.Dict(super().get_observation_space(role).spaces | self._get_feedback_spaces())

    def get_observation(self, role: str) -> dict[str, np.ndarray]:
        """Return the batched observation of `role`, including the feedback."""
        feedback = {name: values.copy() for name, values in self._feedback.items()}
        return super().get_observation(role) | feedback

    def start_episodes(self, env_mask: np.ndarray | None = None) -> None:
        """Start a new repeated game where `env_mask [env]` is True (by default everywhere)."""
        num_envs = len(self._seeds)
        if not self._feedback:
            self._allocate_buffers(num_envs)
        if env_mask is None:
            env_mask = np.ones(num_envs, dtype=bool)
        self._episode_indices += self._episode_strides * torch.from_numpy(env_mask)
        # Every round of an episode reuses these candidates, with its target and order drawn anew.
        self._episode_batch = self._sample_round_batch(self._seeds, self._episode_indices)
        self._history[env_mask] = make_empty_history(int(env_mask.sum()))
        for values in self._feedback.values():
            values[env_mask] = 0
        self._start_round(env_mask)

    def start_requested_rounds(self, request: RoundRequest, num_envs: int) -> None:
        """Raise `InputError`, because `request` selects single rounds."""
        raise InputError("the reset option deal requests single rounds, and cannot be used with repetitions")

    def compute_rewards_and_info(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the rewards `[env]` and the info arrays `[env]`, including `repetition`, which counts from 1."""
        rewards, info = super().compute_rewards_and_info()
        repetition = self._feedback["rounds_played"] // self.game.context_size + 1
        return rewards, info | {"repetition": repetition}

    def advance_round(self, active_mask: np.ndarray) -> np.ndarray:
        """Finish the round where `active_mask [env]` is True, and return the mask of the episodes that terminated."""
        outcome = self.outcomes[0]
        # The history is the partner's: a speaker knows the message that it sent, a listener the one that it received.
        texts = self._sent_texts if self.speaker else self.message_texts
        self._history[active_mask] = append_turn(self.game, self._history, outcome, list(texts))[active_mask]

        for name, candidate_indices in (("last_target", outcome.rounds.target), ("last_choice", outcome.choice)):
            features = gather_rows(outcome.rounds.context.features, candidate_indices)  # [env, feature]
            self._feedback[name][active_mask] = features.cpu().numpy()[active_mask]
        self._feedback["last_message"][active_mask] = self.message_tokens[active_mask]
        self._feedback["rounds_played"] += active_mask

        terminated = active_mask & (self._feedback["rounds_played"] == self.rounds_per_episode)
        continuing_mask = active_mask & ~terminated
        if continuing_mask.any():
            self._start_round(continuing_mask)
        return terminated

    def _get_feedback_spaces(self) -> dict[str, spaces.Space]:
        feature_space = spaces.Box(*self.game.feature_range, self._example_context.features.shape[2:])
        return {
            "rounds_played": spaces.Discrete(self.rounds_per_episode + 1),
            "last_message": spaces.MultiDiscrete([len(self.words)] * self.max_message_length),
            "last_target": feature_space,
            "last_choice": feature_space,
        }

    def _allocate_buffers(self, num_envs: int) -> None:
        """Create the feedback, history and message arrays for `num_envs` sub-environments."""
        for name, space in self._get_feedback_spaces().items():
            self._feedback[name] = np.zeros((num_envs, *space.shape), space.dtype)  # type: ignore[misc]
        self._history = make_empty_history(num_envs)
        self.message_tokens = np.zeros((num_envs, self.max_message_length), np.int64)
        self.message_texts = np.full(num_envs, "", object)
        self._sent_texts = self.message_texts.copy()

    def _start_round(self, env_mask: np.ndarray) -> None:
        """Start the next round where `env_mask [env]` is True. The other sub-environments keep their current round."""
        turn_indices = torch.from_numpy(self._feedback["rounds_played"].clip(max=self.rounds_per_episode - 1))
        rounds, dice = build_turn_rounds(self.game, self._episode_batch.rounds, self._episode_batch.dice, turn_indices)
        self.round_batch = replace(self._episode_batch, rounds=rounds, dice=dice).with_history(self._history.copy())
        self.outcomes = []
        self.round_request = None
        if env_mask.any():
            new_rounds = self.round_batch[torch.from_numpy(env_mask).to(self.device)]
            tokens, received_texts, sent_texts = self._generate_partner_messages(new_rounds)
            self.message_tokens = self.message_tokens.copy()
            self.message_texts = self.message_texts.copy()
            self.message_tokens[env_mask] = tokens
            self.message_texts[env_mask] = received_texts
            self._sent_texts[env_mask] = sent_texts
