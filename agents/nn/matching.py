"""Listeners that encode the message and the candidates separately, and then score each candidate against it."""

import torch
from torch import Tensor, nn

from refgame.agents.base import Listener
from refgame.games import Context, Dice, Messages

from .embeddings import NgramEmbedding, map_length_groups
from .kernels import Dropout, get_chunk_size, map_chunks
from .prefix_cache import PREFIX_SHARING_MIN_TOKENS, run_bilstm_with_prefix_cache

_PAIR_CHUNK_SIZE = 512


class MatchingListener(Listener, trusted=True):
    """L(t | u) ∝ exp(score(u, t)). A subclass implements `encode_messages`, `encode_candidates` and `score_pairs`.

    Each distinct message and each round is encoded once, and each distinct (message, round) pair is scored once.
    """

    is_thread_safe = True

    def encode_messages(self, messages: Messages) -> Tensor:
        """Return the embeddings `[message, width]` of `messages [message]`."""
        raise NotImplementedError

    def encode_candidates(self, features: Tensor) -> Tensor:
        """Return the embeddings `[round, candidate, width]` of `features [round, candidate, feature]`."""
        raise NotImplementedError

    def score_pairs(self, message_embeddings: Tensor, message_indices: Tensor, candidate_embeddings: Tensor) -> Tensor:
        """Return the scores `[pair, candidate]` of (message, round) pairs.

        Args:
            message_embeddings: `[distinct message, width]`.
            message_indices: `[pair]`, indices into `message_embeddings`.
            candidate_embeddings: `[pair, candidate, width]`.
        """
        raise NotImplementedError

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return log L(t | u) as `[round, message, candidate]`."""
        unique_messages, message_indices = messages.find_unique_messages()
        message_embeddings = self.encode_messages(unique_messages)
        candidate_embeddings = map_chunks(lambda rounds: self.encode_candidates(context.features[rounds]), context)
        return self.score_all_pairs(message_embeddings, message_indices, candidate_embeddings).log_softmax(-1)

    def score_all_pairs(
        self, message_embeddings: Tensor, message_indices: Tensor, candidate_embeddings: Tensor
    ) -> Tensor:
        """Return the scores `[round, message, candidate]`, by calling `score_pairs` on chunks of distinct pairs.

        Args:
            message_embeddings: `[distinct message, width]`.
            message_indices: `[round, message]`, indices into `message_embeddings`.
            candidate_embeddings: `[round, candidate, width]`.
        """
        round_count = len(candidate_embeddings)
        device = candidate_embeddings.device
        pair_keys = message_indices * round_count + torch.arange(round_count, device=device)[:, None]
        unique_keys, pair_indices = pair_keys.unique(return_inverse=True)
        scores = []
        for chunk_keys in unique_keys.split(get_chunk_size(_PAIR_CHUNK_SIZE, device)):
            message_rows, chunk_indices = (chunk_keys // round_count).unique_consecutive(return_inverse=True)
            chunk_messages = message_embeddings.index_select(0, message_rows)
            chunk_candidates = candidate_embeddings.index_select(0, chunk_keys % round_count)
            scores.append(self.score_pairs(chunk_messages, chunk_indices, chunk_candidates))
        return torch.cat(scores)[pair_indices]


class BiLSTMEncoder(nn.Module):
    """Encodes a message with a bidirectional LSTM of `width` units in each direction.

    The encoding is the two final outputs or, if `pooled`, each unit's maximum over the positions.
    """

    def __init__(self, embedding: NgramEmbedding, width: int, dropout: float, pooled: bool = False) -> None:
        super().__init__()
        self.pooled = pooled
        self.embedding = embedding
        self.lstm = nn.LSTM(embedding.ngrams.embedding_dim, width, batch_first=True, bidirectional=True)
        self.dropout = Dropout(dropout)

    def forward(self, messages: Messages) -> Tensor:
        """Return the embeddings `[message, 2 * width]` of `messages [message]`."""
        token_embeddings, tokens = self.embedding(messages)
        lengths = messages.lengths.clamp(min=1)  # an empty message is encoded as one padding token
        if not torch.is_grad_enabled() and not self.training and lengths.sum() >= PREFIX_SHARING_MIN_TOKENS:
            return run_bilstm_with_prefix_cache(self.lstm, token_embeddings, tokens, lengths, self.pooled)

        def encode_group(rows: Tensor, length: int) -> Tensor:
            inputs = nn.functional.embedding(tokens[rows, :length], token_embeddings)  # [row, position, embedding]
            outputs, (final_outputs, _) = self.lstm(self.dropout(inputs))
            return outputs.amax(1) if self.pooled else torch.cat([final_outputs[0], final_outputs[1]], -1)

        return self.dropout(map_length_groups(encode_group, lengths))
