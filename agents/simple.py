"""Agents without parameters: random baselines, and placeholders for the humans of recorded rounds."""

import math

import torch
from torch import Tensor

from refgame.games import Context, Dice, InputError, Messages, Vocabulary

from .base import Decoding, Listener, Speaker
from .nn.embeddings import compute_oov_penalty


class RandomSpeaker(Speaker, trusted=True):
    """A speaker that ignores the target, and samples its words uniformly from `vocabulary`."""

    is_thread_safe = True
    accepts_any_vocabulary = True

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return `[round, decoding.count]` messages whose length is uniform from 1 to `decoding.max_words`."""
        word_count = len(self.vocabulary) - 1  # token 0 is padding
        tokens = 1 + dice.sample_integers(word_count, decoding.count, decoding.max_words)  # [round, message, word]
        last_positions = dice.fork("length").sample_integers(decoding.max_words, decoding.count, 1)
        word_mask = torch.arange(decoding.max_words, device=tokens.device) <= last_positions
        return Messages(tokens * word_mask, self.vocabulary)

    def score(self, context: Context, target: Tensor, messages: Messages, max_words: int | None = None) -> Tensor:
        """Return log S(u) as `[round, message]`, which is the same for every target.

        With `max_words`, this is the distribution of `speak`. Without it, a message ends after each word with
        probability 1/2, and the unknown word is one more entry of the vocabulary.
        """
        oov_penalties = compute_oov_penalty(messages, self.vocabulary)
        if max_words is None:
            return -messages.lengths * math.log(2 * len(self.vocabulary)) - oov_penalties
        return -messages.lengths * math.log(len(self.vocabulary) - 1) - oov_penalties - math.log(max_words)


class RandomListener(Listener, trusted=True):
    """A listener that ignores the message."""

    is_thread_safe = True

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return uniform log probabilities, `[round, message, candidate]`."""
        return context.features.new_full((*messages.tokens.shape[:2], context.size), -math.log(context.size))


class HumanSpeaker(Speaker, trusted=True):
    """A placeholder for which `RoundBatch.run_speaker` replays the recorded messages."""

    is_thread_safe = True
    is_human = True

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Raise `InputError`, because a recording has no message for a new context or target."""
        raise InputError("human only replays recorded messages: it cannot be a base for RSA or be trained")


class HumanListener(Listener, trusted=True):
    """A placeholder for which `RoundBatch.run_listener` replays the recorded choices."""

    is_thread_safe = True
    is_human = True
    can_use_prior = True

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Raise `InputError`, because a recording has no choice for a new message."""
        raise InputError("human only replays recorded choices: it cannot be a base for RSA or be trained")
