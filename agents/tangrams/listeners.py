"""The tangram game's listeners: `best` is an ensemble of dual encoders, and `l0` is its first member."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from refgame.agents.base import Listener
from refgame.agents.nn.kernels import Linear
from refgame.agents.serialization import load_pretrained_agent
from refgame.games import Context, Dice, Game, Messages

from .word_vectors import WORD_VECTOR_DIM, WordVectors

_INVERSE_TEMPERATURE = 10.0
# The input vectors have a norm of about 1, which is too small for the initial weights of the first layers.
_TEXT_INPUT_SCALE = 8
_SHAPE_INPUT_SCALE = 4


class DualEncoder(nn.Module):
    """Embeds texts and shapes in one space: score(u, t) = _INVERSE_TEMPERATURE · cosine(words(u), shapes(t))."""

    def __init__(self, feature_count: int, hidden_size: int = 384, width: int = 128) -> None:
        super().__init__()
        self.words = nn.Sequential(  # the text encoder
            nn.Dropout(0.1),
            Linear(WORD_VECTOR_DIM, hidden_size),
            nn.GELU(),
            nn.Dropout(0.1),
            Linear(hidden_size, width),
        )
        self.shapes = nn.Sequential(nn.Dropout(0.4), Linear(feature_count, width))  # the shape encoder

    def encode_messages(self, text_vectors: Tensor) -> Tensor:
        """Return embeddings `[..., width]` of norm `_INVERSE_TEMPERATURE`, for `text_vectors` from `WordVectors`."""
        return _INVERSE_TEMPERATURE * normalize(self.words(_TEXT_INPUT_SCALE * text_vectors), dim=-1)

    def encode_candidates(self, features: Tensor) -> Tensor:
        """Return embeddings `[..., width]` of norm 1, for the shapes' `features [..., feature]`."""
        return normalize(self.shapes(_SHAPE_INPUT_SCALE * features), dim=-1)

    def forward(self, text_vectors: Tensor, features: Tensor) -> Tensor:
        """Return the scores `[message, shape]` of all `text_vectors` against all `features`."""
        return self.encode_messages(text_vectors) @ self.encode_candidates(features).T


class ShapeListener(Listener, trusted=True):
    """L(t | u) ∝ exp(meanₖ scoreₖ(u, t)), over an ensemble of `DualEncoder`s.

    Args:
        words: the words that have pretrained vectors, the most frequent first.
        features: the length of a shape's feature vector.
        members: the number of encoders.
    """

    architecture = "shape-listener"
    is_thread_safe = True

    def __init__(self, words: list[str], features: int, members: int = 1) -> None:
        super().__init__(words=words, features=features, members=members)
        self.table = WordVectors(words)  # frozen, and shared by the members
        self.members = nn.ModuleList(DualEncoder(features) for _ in range(members))

    def get_known_words(self) -> list[str]:
        """Return the words that have pretrained vectors."""
        return self.config["words"]

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return log L(t | u) as `[round, message, candidate]`. It is uniform for a message with no known word."""
        members = cast(list[DualEncoder], self.members)
        unique_messages, message_indices = messages.find_unique_messages()
        text_vectors = self.table(unique_messages)
        # The dot product of the members' concatenated embeddings is the sum of their scores.
        message_embeddings = torch.cat([member.encode_messages(text_vectors) for member in members], -1)
        has_known_word = text_vectors.any(-1, keepdim=True)
        message_embeddings = message_embeddings * has_known_word  # [distinct message, member * width]

        features, shape_indices = context.find_unique_candidates()
        shape_embeddings = torch.cat([member.encode_candidates(features) for member in members], -1)
        candidate_embeddings = nn.functional.embedding(shape_indices, shape_embeddings)
        scores = message_embeddings[message_indices] @ candidate_embeddings.mT / len(members)
        return scores.log_softmax(-1)


def load_first_ensemble_member(game: Game) -> ShapeListener:
    """Return the listener `l0`: the pretrained `best`, reduced to its first member."""
    listener = cast(ShapeListener, load_pretrained_agent("tangrams/best", "listener", game))
    listener.members = listener.members[:1]
    listener.config["members"] = 1
    return listener


def load_pretrained_word_vectors(game: Game) -> WordVectors:
    """Return the pretrained word vectors, which are stored only with the listener `best`."""
    return load_first_ensemble_member(game).table
