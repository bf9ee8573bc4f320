"""Listeners of the colour game that are trained on human messages.

In the constructors, `buckets` is the number of n-gram hash buckets, and `width` the size of the hidden layers.
"""

import torch
from torch import Tensor, nn

from refgame.agents.nn.embeddings import NgramEmbedding, map_length_groups
from refgame.agents.nn.kernels import Linear
from refgame.agents.nn.matching import BiLSTMEncoder, MatchingListener
from refgame.games import Messages

from .features import (
    FOURIER_DIM,
    PERCEPTUAL_DIM,
    ContrastEncoder,
    compute_listener_fourier_features,
    compute_perceptual_features,
)
from .quadratic import REGROUPING_THRESHOLD, compute_regrouped_scores


class QuadraticListener(MatchingListener):
    """The base listener L0 of Monroe et al. (2017), "Colors in Context".

    A bidirectional LSTM encodes the message u, and two linear layers map the encoding to a vector μ `[54]` and an
    unconstrained matrix Σ `[54, 54]`. For a colour t with Fourier features f:

        L0(t | u) ∝ exp(−score_scale · (f − μ)ᵀ Σ (f − μ))

    Unlike the paper's model, it has `score_scale`, n-gram embeddings, dropout, and LSTM cells without peepholes.
    """

    architecture = "quadratic"
    score_scale = 1 / FOURIER_DIM  # keeps the scores of an untrained listener near 1, which lets it train faster

    def __init__(self, buckets: int = 4096, width: int = 100, dropout: float = 0.3) -> None:
        super().__init__(buckets=buckets, width=width, dropout=dropout)
        self.reader: nn.Module = BiLSTMEncoder(NgramEmbedding(buckets, width), width, dropout)  # the message encoder
        self.mean = Linear(2 * width, FOURIER_DIM)  # computes μ
        self.precision = Linear(2 * width, FOURIER_DIM**2)  # computes Σ, which is initially the identity
        with torch.no_grad():
            self.precision.weight.zero_()
            self.precision.bias.copy_(torch.eye(FOURIER_DIM).flatten())

    def encode_messages(self, messages: Messages) -> Tensor:
        """Return the message embeddings `[message, 2 * width]`."""
        return self.reader(messages)

    def encode_candidates(self, features: Tensor) -> Tensor:
        """Return f as `[round, candidate, 54]`, for the RGB `features [round, candidate, 3]`."""
        return compute_listener_fourier_features(features)

    def score_pairs(self, message_embeddings: Tensor, message_indices: Tensor, candidate_embeddings: Tensor) -> Tensor:
        """Return −score_scale · (f − μ)ᵀ Σ (f − μ) as `[pair, candidate]`."""
        means = self.mean(message_embeddings).index_select(0, message_indices)  # [pair, 54]
        offsets = candidate_embeddings - means[:, None]  # [pair, candidate, 54]
        precisions = self.precision(message_embeddings).view(-1, FOURIER_DIM, FOURIER_DIM)
        projections = offsets @ precisions.index_select(0, message_indices)
        return -self.score_scale * (projections * offsets).sum(-1)

    def score_all_pairs(
        self, message_embeddings: Tensor, message_indices: Tensor, candidate_embeddings: Tensor
    ) -> Tensor:
        """Return the scores `[round, message, candidate]`, by a faster formula if there are many distinct messages."""
        color_count = candidate_embeddings.shape[:2].numel()
        if len(message_embeddings) < REGROUPING_THRESHOLD * color_count:
            return super().score_all_pairs(message_embeddings, message_indices, candidate_embeddings)
        return self.score_scale * compute_regrouped_scores(
            self.mean, self.precision, message_embeddings, message_indices, candidate_embeddings
        )


class ContrastListener(MatchingListener):
    """A context-aware listener, in which the message modulates each colour's embedding (FiLM; Perez et al. 2018).

    With the `ContrastEncoder` embedding eᵢ of each colour i:

        γ, β = film(reader(u))
        zᵢ = GELU((1 + γ) ⊙ eᵢ + β)
        L(i | u) ∝ exp(output(GELU(own(zᵢ) + rivals([meanⱼ zⱼ; maxⱼ zⱼ]))))

    The pooling over j makes the result independent of the candidates' order.

    Args:
        buckets: the number of n-gram hash buckets.
        embedding: the size of a word embedding.
        width: the size of the hidden layers.
        dropout: the dropout probability of the message encoder.
        pooled: whether the message encoder max-pools its outputs, instead of returning the final ones.
        known_words: the words that also have pretrained vectors.
    """

    architecture = "contrast"

    def __init__(
        self,
        buckets: int = 4096,
        embedding: int = 64,
        width: int = 128,
        dropout: float = 0.3,
        pooled: bool = True,
        known_words: list[str] | None = None,
    ) -> None:
        super().__init__(
            buckets=buckets, embedding=embedding, width=width, dropout=dropout, pooled=pooled, known_words=known_words
        )
        self.reader = BiLSTMEncoder(NgramEmbedding(buckets, embedding, known_words), width, dropout, pooled)
        self.colors = ContrastEncoder(width)
        self.film = Linear(2 * width, 2 * width)
        self.own = Linear(width, width)  # projects the candidate that is scored
        self.rivals = Linear(2 * width, width, bias=False)  # projects the mean and the maximum of all candidates
        self.output = Linear(width, 1)

    def encode_messages(self, messages: Messages) -> Tensor:
        """Return γ and β, concatenated as `[message, 2 * width]`."""
        return self.film(self.reader(messages))

    def encode_candidates(self, features: Tensor) -> Tensor:
        """Return e as `[round, candidate, width]`, for the RGB `features [round, candidate, 3]`."""
        return self.colors(features)

    def score_pairs(self, message_embeddings: Tensor, message_indices: Tensor, candidate_embeddings: Tensor) -> Tensor:
        """Return the logits `[pair, candidate]`."""
        scale, shift = message_embeddings.index_select(0, message_indices)[:, None].chunk(2, -1)
        modulated = nn.functional.gelu(candidate_embeddings * (1 + scale) + shift)  # z: [pair, candidate, width]
        context_summary = self.rivals(torch.cat([modulated.mean(1), modulated.amax(1)], -1))  # [pair, width]
        hidden = nn.functional.gelu(self.own(modulated) + context_summary[:, None])
        return self.output(hidden)[..., 0]


class TransformerListener(MatchingListener):
    """L(t | u) ∝ exp(meanᵢ transformer(u)ᵢ · colors(t)), with a Transformer encoder of `layers` layers.

    It is used only as a judge, so that one judge has an architecture that no playing agent shares.
    """

    architecture = "transformer"

    def __init__(self, buckets: int = 4096, width: int = 64, layers: int = 2, dropout: float = 0.1) -> None:
        super().__init__(buckets=buckets, width=width, layers=layers, dropout=dropout)
        self.embedding = NgramEmbedding(buckets, width)
        self.positions = nn.Parameter(0.02 * torch.randn(16, width))  # position embeddings; later words share the last
        layer = nn.TransformerEncoderLayer(
            width, nhead=4, dim_feedforward=2 * width, dropout=dropout, batch_first=True, norm_first=True
        )
        self.transformer = nn.TransformerEncoder(layer, layers, nn.LayerNorm(width), enable_nested_tensor=False)
        self.colors = nn.Sequential(  # the colour encoder
            Linear(2 * PERCEPTUAL_DIM, 2 * width),
            nn.GELU(),
            Linear(2 * width, 2 * width),
            nn.GELU(),
            Linear(2 * width, width),
        )

    def encode_messages(self, messages: Messages) -> Tensor:
        """Return the Transformer's outputs, averaged over the words, as `[message, width]`."""
        token_embeddings, tokens = self.embedding(messages)

        def encode_group(rows: Tensor, length: int) -> Tensor:
            positions = torch.arange(length, device=rows.device).clamp(max=len(self.positions) - 1)
            inputs = token_embeddings[tokens[rows, :length]] + self.positions[positions]  # [row, position, width]
            return self.transformer(inputs).mean(1)

        return map_length_groups(encode_group, messages.lengths.clamp(min=1))

    def encode_candidates(self, features: Tensor) -> Tensor:
        """Return embeddings `[round, candidate, width]` of each colour and of its difference from the round's mean."""
        coordinates = compute_perceptual_features(features)
        return self.colors(torch.cat([coordinates, coordinates - coordinates.mean(1, keepdim=True)], -1))

    def score_pairs(self, message_embeddings: Tensor, message_indices: Tensor, candidate_embeddings: Tensor) -> Tensor:
        """Return the dot products `[pair, candidate]`."""
        return (candidate_embeddings * message_embeddings[message_indices, None]).sum(-1)
