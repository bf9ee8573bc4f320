"""Listeners that are weighted geometric means of other listeners, such as La, Lb and Le of Monroe et al. (2017)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from refgame.games import Context, Dice, Messages

from .base import Listener, call_listen

_MIN_LOG_PROB = -52.0  # without a lower bound, a negative weight would turn log 0 into NaN


def blend_log_probs(log_probs: Tensor, weights: Tensor) -> Tensor:
    """Return the normalised sum of `log_probs [..., candidate, listener]` with `weights [listener]`."""
    return (log_probs.clamp(min=_MIN_LOG_PROB) @ weights).log_softmax(-1)


class Blend(Listener, trusted=True):
    """A weighted geometric mean of listeners: L(t | u) ∝ Π_i L_i(t | u)^w_i, normalised over the candidates.

    Args:
        listeners: the members L_i.
        weights: `[listener]`, the exponents w_i. They may be negative.

    >>> game = load_game("colors")
    >>> blend = Blend([load_listener(name, game) for name in ("l0", "l1")], torch.tensor([0.5, 0.5]))
    >>> play(game, "s0", blend, episodes=20)["success"] > 0.5
    True
    """

    is_thread_safe = True
    weights: Tensor

    def __init__(self, listeners: Sequence[Listener], weights: Tensor) -> None:
        super().__init__()
        self.listeners = list(listeners)
        self.parts = nn.ModuleList(listeners)  # registers them as submodules; `parts` is a key in saved weights
        self.register_buffer("weights", weights)

    def compute_member_log_probs(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return each member's log L_i(t | u) as `[round, message, candidate, listener]`, with a uniform prior."""
        context = replace(context, prior=None)  # or the product would contain the prior once for each member
        return torch.stack([call_listen(listener, context, messages, dice) for listener in self.listeners], -1)

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return the blended log L(t | u) as `[round, message, candidate]`."""
        return blend_log_probs(self.compute_member_log_probs(context, messages, dice), self.weights)

    def count_scored_messages(self, context_size: int) -> int:
        """Return the maximum over the members, which run one after another."""
        return max(listener.count_scored_messages(context_size) for listener in self.listeners)
