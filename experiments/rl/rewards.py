"""Reward terms that supplement or replace a round's success."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv, VectorWrapper
from torch import Tensor

from refgame.agents.base import call_listen
from refgame.agents.nn.slots import SoftMessages
from refgame.envs import SeatVectorEnv
from refgame.games import Context, Dice, InputError, Messages
from refgame.games.records import Record
from refgame.games.rounds import gather_rows
from refgame.utils.errors import annotate_user_exception

from .settings import FinetuneSettings


def compute_target_log_prob(
    listener: Any,
    context: Context,
    target: Tensor,
    messages: Messages | SoftMessages,
    dice: Dice,
    settings: FinetuneSettings,
    max_words: int,
) -> Tensor:
    """Return the log probability `[round, message]` that `listener` assigns to `target [round]` given `messages`.

    With `reward=naming`, the distribution is over all objects of the game instead of the candidates in `context`. With
    `impatient=true`, the result is the mean over the message prefixes of 1 to `max_words` words.
    """

    def compute_log_prob(prefixes: Messages | SoftMessages) -> Tensor:
        if settings.reward == "naming":
            return listener.compute_naming_log_probs(gather_rows(context.features, target), prefixes)
        if isinstance(prefixes, SoftMessages):
            log_probs = listener.listen(context, prefixes, dice)
        else:
            log_probs = call_listen(listener, context, prefixes, dice)
        return gather_rows(log_probs.transpose(1, 2), target)  # from [round, message, candidate]

    if not settings.impatient:
        return compute_log_prob(messages)
    prefix_log_probs = [compute_log_prob(_get_prefixes(messages, length)) for length in range(1, max_words + 1)]
    return torch.stack(prefix_log_probs).mean(0)


def compute_word_cost(success_rate: float, settings: FinetuneSettings) -> float:
    """Return the cost per word, `word_cost * success_rate ** word_cost_power`.

    A positive power delays the cost until the pair succeeds (Rita et al. 2020). Otherwise a speaker that is not yet
    understood can collapse to empty messages.
    """
    return settings.word_cost * success_rate**settings.word_cost_power


def apply_kl_and_entropy(
    reward: Tensor, log_prob: Tensor, reference_log_prob: Tensor, word_counts: Tensor, settings: FinetuneSettings
) -> Tensor:
    """Return `reward` minus the KL penalty and plus the entropy bonus. All tensors are `[context, sample]`.

    Args:
        reward: the reward of each message.
        log_prob: each message's log probability under the current speaker.
        reference_log_prob: the same under the initial speaker. The KL penalty limits drift from its human language.
        word_counts: the messages' lengths. The bonus is per word, because a bonus per message would reward length.
        settings: provides the coefficients `kl` and `entropy`.
    """
    kl_penalty = settings.kl * (log_prob - reference_log_prob)
    # The bonus itself depends on the speaker's weights, and the 1 accounts for that term of its gradient.
    entropy_penalty = settings.entropy * (log_prob + 1) / word_counts.clamp(min=1)
    return reward - kl_penalty - entropy_penalty


def compute_word_usage_entropy(token_probs: Tensor) -> Tensor:
    """Return the entropy of the batch mean of `token_probs [round, word, token]`, averaged over positions.

    As a bonus, it discourages the speaker from using one word for two meanings while another word is unused.
    """
    word_usage = token_probs[..., 1:].mean(0) + 1e-9  # [word, token - 1], without padding
    word_distribution = word_usage / word_usage.sum(-1, keepdim=True)
    return torch.special.entr(word_distribution).sum(-1).mean()


class RewardFunctionWrapper(VectorWrapper):
    """Replaces each reward of `env` by `reward_function(episode)`, with the episode records of `base_envs`."""

    def __init__(
        self, env: VectorEnv, reward_function: Callable[[Record], float], base_envs: list[SeatVectorEnv]
    ) -> None:
        super().__init__(env)
        self.reward_function = reward_function
        self.base_envs = base_envs

    def step(self, actions: Any) -> Any:
        """Step the wrapped environment with `actions`, and replace its rewards."""
        observation, env_rewards, terminated, truncated, info = self.env.step(actions)
        episodes = [episode for env in self.base_envs for episode in env.get_episode_records()]
        rewards = []
        with annotate_user_exception("reward_function"):
            for episode, env_reward in zip(episodes, env_rewards.tolist(), strict=True):
                is_success = episode["choice"] == episode["target"]
                rewards.append(self.reward_function(episode | {"success": is_success, "reward": env_reward}))
        for reward in rewards:
            if not isinstance(reward, int | float | np.number | np.bool):
                raise InputError(f"reward_function must return a number; it returned {reward!r:.100}")
        return observation, np.array(rewards, dtype=float), terminated, truncated, info


def _get_prefixes(messages: Messages | SoftMessages, length: int) -> Messages | SoftMessages:
    """Return the first `length` words of each of `messages`."""
    if isinstance(messages, SoftMessages):
        return replace(messages, weights=messages.weights[..., :length, :])
    return messages.with_tokens(messages.tokens[..., :length])
