"""The grid game's listener, which matches each word of a message with a cell."""

import torch
from torch import Tensor, nn

from refgame.agents.nn.embeddings import NgramEmbedding, map_length_groups
from refgame.agents.nn.kernels import Dropout, Linear
from refgame.agents.nn.matching import MatchingListener
from refgame.games import Messages
from refgame.games.grids.sampling import CELL_COUNT

from .cells import CellEncoder, compute_differing_mask

_MAX_SCORED_WORDS = 24  # bounds the memory of a batch that has one very long message


class GridListener(MatchingListener):
    """A listener that scores a grid by how well each word fits the cell that the word is about.

    A bidirectional LSTM gives each word w a weight g_w, a distribution a_w over the nine cells, and a linear
    classifier (q_w, b_w) of cells. With the `CellEncoder` embedding e_ic of cell c of grid i:

        L(i | u) ∝ exp(Σ_w g_w · log Σ_c a_w[c] · σ(q_w · e_ic + b_w))

    So in "top left is blue", the word "blue" can attend to the first cell, and test its colour. A negative weight
    expresses negation. Of a long message, only the 24 words with the largest absolute weights are scored.

    Args:
        buckets: the number of n-gram hash buckets.
        embedding: the size of a word embedding, and of a cell embedding.
        width: the size of the LSTM's state in each direction.
        dropout: the dropout probability of the LSTM's inputs and outputs.
        is_contrastive: whether a grid's score depends on the other grids. If so, cells are encoded with their
            differences, and a_w has a learned bias toward the cells in which the grids differ.
    """

    architecture = "grid-listener"

    def __init__(
        self,
        buckets: int = 1024,
        embedding: int = 48,
        width: int = 64,
        dropout: float = 0.25,
        is_contrastive: bool = False,
    ) -> None:
        super().__init__(
            buckets=buckets, embedding=embedding, width=width, dropout=dropout, is_contrastive=is_contrastive
        )
        self.embedding = NgramEmbedding(buckets, embedding)
        self.lstm = nn.LSTM(embedding, width, batch_first=True, bidirectional=True)
        self.dropout = Dropout(dropout)
        self.word_weight = Linear(2 * width + embedding, 1)  # computes g
        self.cell_attention = Linear(2 * width, CELL_COUNT)  # computes the logits of a
        self.cell_classifier = Linear(2 * width + embedding, embedding + 1)  # computes q and b
        self.cell_encoder = CellEncoder(embedding, is_contrastive)
        self.differing_cell_bias = nn.Parameter(torch.tensor(2.0))
        nn.init.ones_(self.word_weight.bias)

    def encode_messages(self, messages: Messages) -> Tensor:
        """Return g, the logits of a, q and b, concatenated as `[message, word, feature]`. Padding has g = 0."""
        token_embeddings, tokens = self.embedding(messages)
        scored_count = min(tokens.shape[-1], _MAX_SCORED_WORDS)

        def encode_group(rows: Tensor, length: int) -> Tensor:
            inputs = self.dropout(nn.functional.embedding(tokens[rows, :length], token_embeddings))
            outputs = self.dropout(self.lstm(inputs)[0])  # [row, word, 2 * width]
            outputs_and_inputs = torch.cat([outputs, inputs], -1)
            weights = self.word_weight(outputs_and_inputs)
            classifiers = self.cell_classifier(outputs_and_inputs)
            word_embeddings = torch.cat([weights, self.cell_attention(outputs), classifiers], -1)
            if length > scored_count:
                return word_embeddings.take_along_dim(weights.abs().topk(scored_count, 1).indices, 1)
            return nn.functional.pad(word_embeddings, (0, 0, 0, scored_count - length))

        word_embeddings = map_length_groups(encode_group, messages.lengths.clamp(min=1))
        has_words = messages.lengths > 0  # an empty message was encoded as one padding token
        return word_embeddings * has_words[:, None, None]

    def encode_candidates(self, features: Tensor) -> Tensor:
        """Return e, followed by the cell's attention bias, as `[round, candidate, cell, embedding + 1]`."""
        cell_embeddings = self.cell_encoder(features)
        bias_mask = compute_differing_mask(features) & self.cell_encoder.is_contrastive  # [round, cell]
        attention_biases = self.differing_cell_bias * bias_mask[:, None, :, None].expand(-1, features.shape[1], -1, -1)
        return torch.cat([cell_embeddings, attention_biases], -1)

    def score_pairs(self, message_embeddings: Tensor, message_indices: Tensor, candidate_embeddings: Tensor) -> Tensor:
        """Return the logits `[pair, candidate]`."""
        word_embeddings = message_embeddings.index_select(0, message_indices)  # [pair, word, feature]
        attention_biases = candidate_embeddings[:, :1, :, -1]  # [pair, 1, cell]; equal for all candidates
        return self.score_cells(word_embeddings, candidate_embeddings[..., :-1], attention_biases)

    def score_cells(
        self, word_embeddings: Tensor, cell_embeddings: Tensor, attention_biases: Tensor | float = 0.0
    ) -> Tensor:
        """Return the logits `[pair, candidate]`.

        Args:
            word_embeddings: `[pair, word, feature]`, from `encode_messages`.
            cell_embeddings: e, as `[pair, candidate, cell, embedding]`.
            attention_biases: `[pair, 1, cell]`, which are added to the logits of a.
        """
        feature_counts = [1, CELL_COUNT, cell_embeddings.shape[-1], 1]
        weights, attention_logits, queries, biases = word_embeddings.split(feature_counts, -1)
        attention = (attention_logits + attention_biases).softmax(-1)  # [pair, word, cell]
        fit_logits = torch.einsum("pwe,pice->pwic", queries, cell_embeddings) + biases[..., None]
        word_truths = (fit_logits.sigmoid() * attention[:, :, None]).sum(-1)  # [pair, word, candidate]
        return (weights * (word_truths + 1e-6).log()).sum(1)
