"""Language metrics: edit distance, entropy, topographic similarity and drift."""

import pytest
import torch
from helpers import make_dice
from scipy import stats

from refgame.experiments import play
from refgame.experiments.metrics.language import (
    compute_edit_distance,
    compute_language_metrics,
    compute_topographic_similarity,
)
from refgame.games import Messages

# 1,500 blue targets, followed by 1,500 green ones.
TARGETS = torch.tensor([[0.1, 0.3, 0.9], [0.1, 0.8, 0.2]]).repeat_interleave(1500, 0)


def test_edit_distance_ignores_padding():
    first_tokens = torch.tensor([[1, 2, 3], [1, 0, 0], [0, 0, 0], [1, 2, 3]])
    second_tokens = torch.tensor([[2, 3, 0], [3, 2, 1], [4, 4, 0], [1, 2, 3]])
    assert compute_edit_distance(first_tokens, second_tokens).tolist() == [1, 2, 2, 0]


def test_topographic_similarity_is_spearmans_correlation():
    tokens = make_dice(30).sample_integers(4, 3) + 1
    distances = make_dice(30, seed=1).sample_integers(5, 30).float()
    rows, columns = torch.triu_indices(30, 30, 1)
    expected = stats.spearmanr(distances[rows, columns], compute_edit_distance(tokens[rows], tokens[columns])).statistic
    assert compute_topographic_similarity(distances, Messages(tokens[:, None], None)) == pytest.approx(expected)


def test_two_equally_frequent_messages_have_one_bit_of_entropy(colors):
    metrics = compute_language_metrics(colors, ["blue"] * 1500 + ["green"] * 1500, TARGETS)
    assert metrics["distinct_messages"] == 2
    assert metrics["entropy_bits"] == 1


def test_swapping_words_changes_drift_but_not_topographic_similarity(colors):
    correct_metrics = compute_language_metrics(colors, ["blue"] * 1500 + ["green"] * 1500, TARGETS)
    swapped_metrics = compute_language_metrics(colors, ["green"] * 1500 + ["Blue"] * 1500, TARGETS)
    assert correct_metrics["topographic_similarity"] == pytest.approx(1)
    assert swapped_metrics["topographic_similarity"] == correct_metrics["topographic_similarity"]
    assert correct_metrics["drift"] < 20
    assert swapped_metrics["drift"] > 45


def test_constant_message_has_no_topographic_similarity(colors):
    assert compute_language_metrics(colors, ["w1"] * 3000, TARGETS)["topographic_similarity"] is None


def test_small_sample_has_no_drift_or_entropy(colors):
    metrics = play(colors, "s0", "random", episodes=100, decoding="sample", judges=False)["language"]
    assert metrics["drift"] is None
    assert metrics["entropy_bits"] is None


@pytest.mark.slow
def test_drift_and_entropy_are_independent_of_the_sample_size(colors):
    expected = play(colors, "s0", "random", episodes=3000, decoding="sample", judges=False)["language"]
    actual = play(colors, "s0", "random", episodes=20_000, decoding="sample", judges=False)["language"]
    assert actual["drift"] == pytest.approx(expected["drift"], abs=0.8)
    assert actual["entropy_bits"] == pytest.approx(expected["entropy_bits"], abs=0.2)
