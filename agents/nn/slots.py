"""Non-autoregressive agents: a message is a fixed number of slots, whose tokens are chosen independently.

These agents also exchange soft messages, as the Gumbel-Softmax estimator requires.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from refgame.agents.base import Decoding, Listener, Speaker
from refgame.games import Context, Dice, Messages, Vocabulary
from refgame.games.messages import PAD_TOKEN_ID

from .autoregressive import forbid_empty_message
from .embeddings import remap_tokens


@dataclass(frozen=True)
class SoftMessages:
    """Messages in which each word is a distribution over the vocabulary. Token 0 is the padding after the last word.

    Args:
        weights: `[round, message, word, token]`, which sum to 1 over the tokens.
        vocabulary: maps the tokens to words.

    >>> SoftMessages(torch.tensor([[[[0.0, 0.9, 0.1]]]]), Vocabulary(["red", "blue"])).weights.shape
    torch.Size([1, 1, 1, 3])
    """

    weights: Tensor
    vocabulary: Vocabulary


class SlotSpeaker(Speaker, trusted=True):
    """A speaker with one independent distribution for each of `slots` positions: S(u | t) = Πᵢ Sᵢ(uᵢ | t).

    A message ends at its first padding token. A subclass implements `compute_slot_logits`.
    """

    is_thread_safe = True
    accepts_any_vocabulary = True

    def __init__(self, words: list[str], slots: int, **config: object) -> None:
        super().__init__(words=words, slots=slots, **config)
        self.vocabulary = Vocabulary(words)
        self.slot_count = slots

    def compute_slot_logits(self, context: Context, target: Tensor) -> Tensor:
        """Return the logits `[round, slot * token]` for `target [round]`."""
        raise NotImplementedError

    @property
    def trained_max_words(self) -> int:
        """The number of slots."""
        return self.slot_count

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return messages `[round, decoding.count]`, with a sampled or the most probable token in each slot."""
        logits = self._compute_masked_logits(context, target)[:, : decoding.max_words]
        if decoding.sample:
            slot_tokens = [
                dice.fork(slot).sample_categorical(slot_logits, decoding.count)
                for slot, slot_logits in enumerate(logits.unbind(1))
            ]
            tokens = torch.stack(slot_tokens, -1)  # [round, message, slot]
        else:
            tokens = logits.argmax(-1)[:, None].expand(-1, decoding.count, -1)
        before_end_mask = (tokens != PAD_TOKEN_ID).cumprod(-1)
        return Messages(tokens * before_end_mask, self.vocabulary).trim_padding()

    def speak_softly(self, context: Context, target: Tensor, draw: Callable[[Tensor], Tensor]) -> Tensor:
        """Return soft words `[round, slot, token]`. `draw` converts logits to weights over the tokens."""
        return draw(self._compute_masked_logits(context, target))

    def score(self, context: Context, target: Tensor, messages: Messages, max_words: int | None = None) -> Tensor:
        """Return log S(u | t) as `[round, message]`; −∞ for a message that is too long or has an unknown word."""
        log_probs = self._compute_masked_logits(context, target)[:, :max_words].log_softmax(-1)
        log_probs = nn.functional.pad(log_probs, (0, 1), value=-torch.inf)  # a column for the unknown token
        slot_count = log_probs.shape[1]
        lengths = messages.lengths
        tokens = remap_tokens(messages, self.vocabulary)
        tokens = nn.functional.pad(tokens, (0, slot_count))[..., :slot_count]  # [round, message, slot]
        token_log_probs = log_probs.gather(2, tokens.transpose(1, 2)).transpose(1, 2)
        # The words and the first padding token are scored. Later slots do not affect the message.
        scored_mask = torch.arange(slot_count, device=context.device) <= lengths[..., None]
        return token_log_probs.where(scored_mask, 0).sum(-1).masked_fill(lengths > slot_count, -torch.inf)

    def _compute_masked_logits(self, context: Context, target: Tensor) -> Tensor:
        """Return logits `[round, slot, token]` that exclude padding from the first slot, so no message is empty."""
        logits = self.compute_slot_logits(context, target).view(len(context), self.slot_count, -1)
        return forbid_empty_message(logits)


class SlotListener(Listener):
    """A listener that embeds a message u as Σᵢ vectors[i, uᵢ], with one vector of size `width` for each slot and word.

    A subclass implements `listen` with `encode_messages`.
    """

    is_thread_safe = True
    accepts_any_vocabulary = True
    takes_soft_words = True

    def __init__(self, words: list[str], slots: int, width: int, /, **config: object) -> None:
        super().__init__(words=words, slots=slots, **config)
        self.vocabulary = Vocabulary(words)
        self.vectors = nn.Parameter(torch.randn(slots, len(words), width) / (3 * slots * len(words)) ** 0.5)

    def encode_messages(self, messages: Messages | SoftMessages) -> Tensor:
        """Return embeddings `[round, message, width]`. Unknown words, and words after the last slot, are ignored."""
        slot_count, word_count, _ = self.vectors.shape
        if isinstance(messages, SoftMessages):
            weights = messages.weights[..., :slot_count, 1:]  # without the padding token
            return weights.flatten(-2) @ self.vectors[: weights.shape[-2]].flatten(0, 1)
        tokens = remap_tokens(messages, self.vocabulary)[..., :slot_count]
        # Each slot has a zero vector before its words, for padding, and one after them, for the unknown token.
        table = nn.functional.pad(self.vectors, (0, 0, 1, 1)).flatten(0, 1)  # [slot * (word + 2), width]
        rows = tokens + (word_count + 2) * torch.arange(tokens.shape[-1], device=tokens.device)
        return nn.functional.embedding_bag(rows.flatten(0, 1), table, mode="sum").view(*rows.shape[:2], -1)
