"""A GRU speaker and a GRU listener, as in EGG (Kharitonov et al. 2019), for `network=recurrent`.

In the constructors, `attributes` lists each attribute's number of values, and `width` is the size of the GRU's state.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from refgame.agents.nn.autoregressive import AutoregressiveSpeaker, forbid_empty_message
from refgame.agents.nn.embeddings import remap_tokens
from refgame.agents.nn.slots import SoftMessages
from refgame.games import Context, Messages, Vocabulary
from refgame.games.messages import PAD_TOKEN_ID
from refgame.games.rounds import gather_rows

from .networks import AttributeListener

_EMBEDDING_SIZE = 32


class RecurrentSpeaker(AutoregressiveSpeaker, trusted=True):
    """Generates up to `max_words` words, each from the GRU's state. It ignores the distractors.

    s₀ = encoder(features(t)),    sᵢ = GRU(embedding(uᵢ₋₁), sᵢ₋₁),    S(uᵢ | …) = softmax(output(sᵢ))
    """

    architecture = "recurrent-object-speaker"
    requires_validation = True  # so that it receives messages as tokens of its vocabulary

    def __init__(self, words: list[str], max_words: int, attributes: list[int], width: int = 64) -> None:
        super().__init__(words, max_words=max_words, attributes=attributes, width=width)
        self.encoder = nn.Linear(sum(attributes), width)
        self.embedding = nn.Embedding(len(self.vocabulary), _EMBEDDING_SIZE)
        self.decoder = nn.GRU(_EMBEDDING_SIZE, width, batch_first=True)
        self.output = nn.Linear(width, len(self.vocabulary))
        # The features are one-hot. With the default scale, the initial messages would hardly depend on them.
        nn.init.normal_(self.encoder.weight, std=len(attributes) ** -0.5)

    @property
    def trained_max_words(self) -> int:
        """The constructor's `max_words`."""
        return self.config["max_words"]

    def compute_logits(self, context: Context, target: Tensor, previous_tokens: Tensor) -> Tensor:
        """Return the logits `[round, position, token]`."""
        states, _ = self.decoder(self.embedding(previous_tokens), self._compute_initial_state(context, target))
        return self.output(states)

    def speak_softly(self, context: Context, target: Tensor, draw: Callable[[Tensor], Tensor]) -> Tensor:
        """Return soft words `[round, word, token]`. Each step's input is the mean embedding of the previous word."""
        state = self._compute_initial_state(context, target)
        inputs = self.embedding(torch.zeros_like(target)[:, None])  # [round, 1, embedding], of the start token
        soft_words: list[Tensor] = []
        for position in range(self.trained_max_words):
            outputs, state = self.decoder(inputs, state)
            logits = self.output(outputs)  # [round, 1, token]
            soft_words.append(draw(logits if position else forbid_empty_message(logits)))
            inputs = soft_words[-1] @ self.embedding.weight
        return torch.cat(soft_words, 1)

    def _compute_initial_state(self, context: Context, target: Tensor) -> Tensor:
        """Return s₀ as `[1, round, width]`."""
        return self.encoder(gather_rows(context.features, target))[None]


class RecurrentListener(AttributeListener, trusted=True):
    """Reads a message with a GRU, and computes the attribute values' scores from the state after the last word."""

    architecture = "recurrent-object-listener"
    accepts_any_vocabulary = True
    takes_soft_words = True

    def __init__(self, words: list[str], attributes: list[int], width: int = 64) -> None:
        super().__init__(words=words, attributes=attributes, width=width)
        self.vocabulary = Vocabulary(words)
        self.embedding = nn.Embedding(len(self.vocabulary), _EMBEDDING_SIZE, padding_idx=PAD_TOKEN_ID)
        self.encoder = nn.GRU(_EMBEDDING_SIZE, width, batch_first=True)
        self.output = nn.Linear(width, sum(attributes))

    def compute_value_scores(self, messages: Messages | SoftMessages) -> Tensor:
        """Return the scores `[round, message, feature]`. An unknown word has the zero vector."""
        if isinstance(messages, SoftMessages):
            word_weights = messages.weights.flatten(0, 1)[..., 1:]  # [row, word, token], without padding
            states = self._encode_words(word_weights @ self.embedding.weight[1:], word_weights.sum(-1))
            return self.output(states).unflatten(0, messages.weights.shape[:2])
        unique_messages, message_indices = messages.find_unique_messages()
        tokens = remap_tokens(unique_messages.trim_padding(), self.vocabulary)  # [row, word]
        known_tokens = tokens.where(tokens < len(self.vocabulary), PAD_TOKEN_ID)
        states = self._encode_words(self.embedding(known_tokens), (tokens != PAD_TOKEN_ID).float())
        return self.output(states)[message_indices]

    def _encode_words(self, embeddings: Tensor, word_probs: Tensor) -> Tensor:
        """Return the expected state `[row, width]` after the last word of `embeddings [row, word, embedding]`.

        `word_probs [row, word]` is the probability that the message has a word at each position.
        """
        states, _ = self.encoder(embeddings)  # [row, word, width]
        last_word_probs = word_probs - nn.functional.pad(word_probs[:, 1:], (0, 1))
        return (states * last_word_probs[..., None]).sum(1)


def make_recurrent_agents(game: Any, words: list[str]) -> tuple[RecurrentSpeaker, RecurrentListener]:
    """Return randomly initialized agents, with one word for each attribute unless the user sets `max_words`."""
    value_counts = list(game.wrapped_game.attributes)
    max_words = game.word_limit or len(value_counts)
    return RecurrentSpeaker(words, max_words, value_counts), RecurrentListener(words, value_counts)
