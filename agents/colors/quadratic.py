"""A regrouped form of L0's quadratic score, for the many alternative messages of RSA.

It never builds a message's 54 × 54 matrix. After the softmax, it differs from the direct form only by rounding.
"""

import torch
from torch import Tensor, nn

from refgame.agents.nn.kernels import apply_linear, get_chunk_size

REGROUPING_THRESHOLD = 4  # distinct messages per colour, from which the regrouped form is used
_MESSAGE_CHUNK_SIZE = 2048
_CPU_COLOR_CHUNK_SIZE = 126  # each colour takes 43 kB
_GPU_COLOR_CHUNK_SIZE = 8192


def compute_regrouped_scores(
    mean: nn.Linear, precision: nn.Linear, message_embeddings: Tensor, message_indices: Tensor, color_features: Tensor
) -> Tensor:
    """Return score(f) − score(g) as `[round, message, candidate]`, where g is the round's first colour.

    With score(f) = −(f − μ)ᵀ Σ (f − μ),

        score(f) − score(g) = (μ − (f + g) / 2)ᵀ (Σ + Σᵀ) (f − g).

    Σ is affine in the message embedding, so the weights of `precision` are multiplied by f − g once for each colour,
    and only then by each message's embedding.

    Args:
        mean: the layer that computes μ from a message embedding.
        precision: the layer that computes Σ from it.
        message_embeddings: `[distinct message, width]`.
        message_indices: `[round, message]`, indices into `message_embeddings`.
        color_features: `[round, candidate, feature]`, the Fourier features.
    """
    device = color_features.device
    first_color = color_features[:, :1]
    other_colors = color_features[:, 1:]
    round_count, other_count, feature_count = other_colors.shape
    differences = other_colors - first_color  # f − g
    midpoints = (other_colors + first_color) / 2
    weights = _build_symmetric_weights(precision, feature_count)
    means = mean(message_embeddings)

    color_chunk_size = _GPU_COLOR_CHUNK_SIZE if color_features.is_cuda else _CPU_COLOR_CHUNK_SIZE
    subchunk_size = get_chunk_size(_MESSAGE_CHUNK_SIZE, device) // message_indices.shape[1] + 1  # in rounds
    scores = []
    for rounds in torch.arange(round_count, device=device).split(color_chunk_size // other_count + 1):
        # For each round, the affine map from a message embedding to (Σ + Σᵀ)(f − g). Its last row is the bias.
        affine_maps = apply_linear(differences[rounds].flatten(0, 1), weights)
        affine_maps = affine_maps.view(len(rounds), other_count * feature_count, -1).mT
        subchunks = zip(
            affine_maps.split(subchunk_size),  # [round, width + 1, other colour * feature]
            message_indices[rounds].split(subchunk_size),
            midpoints[rounds].split(subchunk_size),
            strict=True,
        )
        for chunk_maps, chunk_indices, chunk_midpoints in subchunks:
            biases = chunk_maps[:, -1:]
            embeddings = nn.functional.embedding(chunk_indices, message_embeddings)  # [round, message, width]
            projections = biases.baddbmm(embeddings, chunk_maps[:, :-1])
            # μ − (f + g) / 2, as [round, message, other colour, feature]
            offsets = nn.functional.embedding(chunk_indices, means)[:, :, None] - chunk_midpoints[:, None]
            scores.append((projections.view_as(offsets) * offsets).sum(-1))
    return nn.functional.pad(torch.cat(scores), (1, 0))  # the first colour scores 0


def _build_symmetric_weights(precision: nn.Linear, feature_count: int) -> Tensor:
    """Return the weights that compute Σ + Σᵀ, as `[feature * (width + 1), feature]`. The extra input is the bias."""
    weights = torch.cat([precision.weight, precision.bias[:, None]], 1).view(feature_count, feature_count, -1)
    return (weights + weights.transpose(0, 1)).permute(0, 2, 1).reshape(-1, feature_count)
