"""Metrics of a speaker's language that do not depend on the listener."""

import math
from collections import Counter
from typing import cast

import numpy as np
import torch
from torch import Tensor

from refgame.experiments.registry import load_game_baselines
from refgame.experiments.result_types import LanguageMetrics
from refgame.games import Game, Messages

# The metrics depend on the sample size, so every longer run computes them from this many rounds.
LANGUAGE_SAMPLE_SIZE = 3000
_TOPOGRAPHIC_SAMPLE_SIZE = 300  # messages, which form 44,850 pairs
_MAX_TOPOGRAPHIC_WORDS = 20  # longer messages are truncated
# If a larger fraction of a small sample's messages occurs only once, its entropy would be a large underestimate.
_MAX_SINGLETON_FRACTION = 0.05


def compute_language_metrics(game: Game, texts: list[str], targets: Tensor) -> LanguageMetrics:
    """Return `language` of `results.json` for the messages `texts` about `targets [message, feature]`."""
    messages = [tuple(game.tokenize(text)) for text in texts]
    is_full_sample = len(texts) >= LANGUAGE_SAMPLE_SIZE
    counts = np.array(list(Counter(messages).values()))

    entropy_bits = None
    singleton_count = (counts == 1).sum()
    if is_full_sample or singleton_count <= _MAX_SINGLETON_FRACTION * len(texts):
        probabilities = counts / len(texts)
        entropy_bits = float(probabilities @ np.log2(1 / probabilities))

    stride = math.ceil(len(texts) / _TOPOGRAPHIC_SAMPLE_SIZE)
    target_distances = game.distances(targets[::stride])
    topographic_similarity = compute_topographic_similarity(target_distances, Messages.from_words(messages[::stride]))

    metrics: LanguageMetrics = {
        "sample": len(texts),
        "distinct_messages": len(counts),
        "entropy_bits": entropy_bits,
        "topographic_similarity": topographic_similarity,
        "common_messages": dict(Counter(texts).most_common(10)),
    }
    compute_game_metrics = game.kit.measures or load_game_baselines(game.kit).compute_language_metrics
    return cast(LanguageMetrics, metrics | compute_game_metrics(game, messages, targets, is_full_sample))


def compute_topographic_similarity(distances: Tensor, messages: Messages) -> float | None:
    """Return Spearman's correlation between the targets' `distances [n, n]` and the edit distances of `messages`.

    This is the topographic similarity of Brighton & Kirby (2006).
    """
    tokens = messages.trim_padding().tokens[:, 0, :_MAX_TOPOGRAPHIC_WORDS]
    first_rows, second_rows = torch.triu_indices(len(tokens), len(tokens), 1)
    target_distances = distances[first_rows, second_rows].round(decimals=3)
    message_distances = compute_edit_distance(tokens[first_rows], tokens[second_rows])
    return compute_spearman_correlation(target_distances.numpy(), message_distances.numpy())


def compute_edit_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the Levenshtein distance in words, `[pair]`, between the rows of two padded `[pair, word]` tensors."""
    offsets = torch.arange(second.shape[1] + 1, dtype=torch.int16)
    # One row of the dynamic programming table for each pair: the distance to each prefix of `second`.
    row = offsets.expand(len(first), -1)
    for position, token in enumerate(first.T, 1):
        substitution_costs = row[:, :-1] + (token[:, None] != second)
        deletion_costs = row[:, 1:] + 1
        costs = torch.nn.functional.pad(torch.minimum(substitution_costs, deletion_costs), (1, 0), value=position)
        next_row = (costs - offsets).cummin(1).values + offsets  # the running minimum allows for insertions
        row = torch.where(token[:, None] > 0, next_row, row)  # padding leaves the row unchanged
    second_lengths = (second > 0).sum(1, keepdim=True)
    return row.gather(1, second_lengths)[:, 0]


def compute_spearman_correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Return the rank correlation of `first` and `second`, or None if either is constant."""
    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(_compute_ranks(first), _compute_ranks(second))[0, 1])


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return the ranks of `values`, averaged over ties. Importing `scipy.stats` would add 0.5 s to every run."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[indices]
