"""A base class that derives sampling and scoring from a network's next-word logits."""

from typing import Any

import torch
from torch import Tensor, nn

from refgame.agents.base import Decoding, Speaker
from refgame.games import Context, Dice, Messages, Vocabulary
from refgame.games.messages import PAD_TOKEN_ID

_MAX_CHUNK_LOGITS = 2**23  # bounds the memory of one call of `compute_logits`


class AutoregressiveSpeaker(Speaker):
    """A speaker that generates word by word: S(u | t) = Πᵢ S(uᵢ | u₁ … uᵢ₋₁, t). A subclass adds `compute_logits`.

    Token 0 starts and ends a message, and the other tokens are `words`. A generated message has at least one word.

    Args:
        words: the vocabulary.
        config: the subclass's other constructor arguments, which are saved so that loading can rebuild it.

    >>> class UniformSpeaker(AutoregressiveSpeaker):
    ...     def compute_logits(self, context, target, previous_tokens):
    ...         return torch.zeros(*previous_tokens.shape, len(self.vocabulary))
    >>> play("colors", UniformSpeaker(["red", "blue"]), "l0", episodes=20, max_words=1)["words"]
    1.0
    """

    def __init__(self, words: list[str], **config: Any) -> None:
        super().__init__(words=words, **config)
        self.vocabulary = Vocabulary(words)

    def compute_logits(self, context: Context, target: Tensor, previous_tokens: Tensor) -> Tensor:
        """Return the logits `[round, position, token]` of the token after each of `previous_tokens [round, position]`.

        Position 0 holds token 0. The logits at a position must not depend on the tokens at later positions.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement compute_logits")

    @torch.no_grad()
    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return sampled or greedy messages `[round, decoding.count]`."""
        round_indices = torch.arange(len(context), device=context.device).repeat_interleave(decoding.count)
        message_dice = dice.streams(decoding.count)
        tokens = target.new_zeros(len(round_indices), 1 + decoding.max_words)  # [round * message, 1 + word]
        for rows in self._split_rows(tokens):
            for position in range(decoding.max_words):
                rounds = round_indices[rows]
                logits = self.compute_logits(context[rounds], target[rounds], tokens[rows, : position + 1])
                next_logits = (logits if position else forbid_empty_message(logits))[:, -1]  # [row, token]
                if decoding.sample:
                    next_tokens = message_dice[rows].fork(position).sample_categorical(next_logits)[:, 0]
                else:
                    next_tokens = next_logits.argmax(-1)
                tokens[rows, position + 1] = next_tokens
                rows = rows[next_tokens != PAD_TOKEN_ID]  # the unfinished messages
                if not len(rows):
                    break
        return Messages(tokens[:, 1:].unflatten(0, (len(context), -1)), self.vocabulary).trim_padding()

    def score(self, context: Context, target: Tensor, messages: Messages, max_words: int | None = None) -> Tensor:
        """Return log S(u | t) as `[round, message]`. A message at the word limit ends with probability 1."""
        round_count, message_count, _ = messages.tokens.shape
        round_indices = torch.arange(round_count, device=context.device).repeat_interleave(message_count)
        tokens = nn.functional.pad(messages.tokens.flatten(0, 1), (1, 1))  # with the start and end tokens
        lengths = messages.lengths.flatten()
        has_end_token = lengths != (max_words or self.trained_max_words or -1)
        scored_counts = lengths + has_end_token

        chunk_log_probs = []
        for rows in self._split_rows(tokens):
            rounds = round_indices[rows]
            width = int(scored_counts[rows].max())
            logits = self.compute_logits(context[rounds], target[rounds], tokens[rows, :width])
            if max_words:
                logits = forbid_empty_message(logits)
            token_log_probs = logits.log_softmax(-1).gather(-1, tokens[rows, 1 : width + 1, None])[..., 0]
            scored_mask = torch.arange(width, device=context.device) < scored_counts[rows, None]
            chunk_log_probs.append(token_log_probs.where(scored_mask, 0).sum(-1))
        log_probs = torch.cat(chunk_log_probs)
        if max_words:
            log_probs = log_probs.masked_fill(lengths > max_words, -torch.inf)
        return log_probs.view(round_count, message_count)

    def _split_rows(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Return the row indices of `tokens [row, position]` in chunks whose logits take bounded memory."""
        row_count, width = tokens.shape
        chunk_size = max(1, _MAX_CHUNK_LOGITS // (width * len(self.vocabulary)))
        return torch.arange(row_count, device=tokens.device).split(chunk_size)


def forbid_empty_message(logits: Tensor) -> Tensor:
    """Return `logits [row, position, token]` with −∞ for the end token at position 0."""
    logit_mask = logits.new_zeros(logits.shape[1:])
    logit_mask[0, PAD_TOKEN_ID] = -torch.inf
    return logits + logit_mask
