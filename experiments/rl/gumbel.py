"""Gumbel-Softmax (Jang et al. 2017): soft messages that pass the listener's gradient to the speaker."""

import torch
from torch import Tensor, nn

from refgame.agents.nn.slots import SoftMessages
from refgame.games import Dice, Messages, Vocabulary
from refgame.games.channel import ChannelNoise
from refgame.games.messages import PAD_TOKEN_ID


def sample_gumbel_softmax(logits: Tensor, temperature: float, straight_through: bool) -> Tensor:
    """Sample weights `[..., token]` at `temperature`, whose argmax is an exact sample from `softmax(logits)`.

    If `straight_through`, the result is one-hot and has the gradient of the soft sample.
    """
    # Four times as fast as the sampling in `nn.functional.gumbel_softmax`.
    uniform_noise = torch.rand_like(logits).clamp(min=1e-20)
    gumbel_noise = -(-uniform_noise.log()).log()
    soft_sample = ((logits + gumbel_noise) / temperature).softmax(-1)
    if not straight_through:
        return soft_sample
    hard_sample = _to_one_hot(soft_sample.argmax(-1), soft_sample)
    return soft_sample + (hard_sample - soft_sample).detach()


def to_soft_messages(token_weights: Tensor, vocabulary: Vocabulary) -> SoftMessages:
    """Convert `token_weights [round, word, token]` over `vocabulary` to one soft message per round.

    Padding ends a message, so each position's word weights are scaled by the probability that no earlier position is
    padding. The remaining weight goes to the padding token.
    """
    continue_prob = (1 - token_weights[:, :-1, PAD_TOKEN_ID]).cumprod(1)  # [round, word - 1]
    reach_prob = nn.functional.pad(continue_prob, (1, 0), value=1)[..., None]  # [round, word, 1]
    word_weights = token_weights[..., 1:] * reach_prob
    padding_weights = 1 - word_weights.sum(-1, keepdim=True)
    weights = torch.cat([padding_weights, word_weights], -1)
    return SoftMessages(weights[:, None], vocabulary)


def apply_soft_noise(messages: SoftMessages, noise: ChannelNoise, dice: Dice) -> SoftMessages:
    """Apply `noise` to the argmax tokens of `messages`. A replaced word becomes one-hot and passes no gradient."""
    sent_tokens = messages.weights.argmax(-1)
    received_tokens = noise.apply_noise(Messages(sent_tokens, messages.vocabulary), dice).tokens
    is_unchanged = (received_tokens == sent_tokens)[..., None]
    weights = torch.where(is_unchanged, messages.weights, _to_one_hot(received_tokens, messages.weights))
    return SoftMessages(weights, messages.vocabulary)


def compute_soft_lengths(messages: SoftMessages) -> Tensor:
    """Return the expected number of words `[round, message]` in `messages`."""
    return (1 - messages.weights[..., PAD_TOKEN_ID]).sum(-1)


def _to_one_hot(tokens: Tensor, template: Tensor) -> Tensor:
    """Return the one-hot encoding of `tokens`, with the shape, dtype and device of `template`."""
    return torch.zeros_like(template).scatter_(-1, tokens[..., None], 1.0)
