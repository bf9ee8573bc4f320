"""Sampled colour rounds satisfy their condition, and are distributed like the corpus's."""

import pytest
import torch
from helpers import make_dice

from refgame.games.colors.sampling import (
    build_palette,
    compute_rounded_distance,
    sample_color_triples,
    sample_colors_around_target,
)
from refgame.games.colors.space import compute_ciede2000, convert_rgb_to_lab


def sample_lab_colors(sampler, near_flags):
    """Return `[round, candidate, channel]` Lab colours. `near_flags` has one entry for each distractor."""
    _, palette_lab = build_palette(torch.device("cpu"))
    indices = sampler(palette_lab, torch.tensor(near_flags).expand(500, -1), make_dice(500))
    return palette_lab[indices]


def assert_distances_in_range(first_lab, second_lab, is_near):
    distances = compute_rounded_distance(first_lab, second_lab)
    if is_near:
        assert distances.min() >= 5
        assert distances.max() <= 19
    else:
        assert distances.min() >= 21


def compute_condition_means(rounds, condition):
    """Return the mean L, a and b of the targets of `condition`, followed by their mean distance to a distractor."""
    lab = convert_rgb_to_lab(rounds.get_target_first_context().features[rounds.condition == condition])
    mean_distance = compute_ciede2000(lab[:, :1], lab[:, 1:]).mean()
    return torch.cat([lab[:, 0].mean(0), mean_distance[None]])


@pytest.mark.parametrize("near_flags", [[False, False], [True, False], [True, True]])
def test_triples_satisfy_their_condition(near_flags):
    target, first_distractor, second_distractor = sample_lab_colors(sample_color_triples, near_flags).unbind(1)
    assert_distances_in_range(target, first_distractor, near_flags[0])
    assert_distances_in_range(target, second_distractor, near_flags[1])
    assert_distances_in_range(first_distractor, second_distractor, all(near_flags))


@pytest.mark.parametrize("near_flags", [[True] * 4 + [False] * 5, [True]])
def test_other_context_sizes_satisfy_their_condition(near_flags):
    target, *distractors = sample_lab_colors(sample_colors_around_target, near_flags).unbind(1)
    for distractor, is_near in zip(distractors, near_flags, strict=True):
        assert_distances_in_range(target, distractor, is_near)


def test_conditions_and_target_indices_are_uniform(colors):
    rounds = colors.deal(make_dice(15_000))
    assert (rounds.condition.bincount() - 5000).abs().max() < 200
    assert (rounds.target.bincount() - 5000).abs().max() < 200


def test_sampled_rounds_match_the_corpus_means(colors, corpus):
    rounds = colors.deal(make_dice(15_000))
    for condition in range(3):
        actual = compute_condition_means(rounds, condition)
        expected = compute_condition_means(corpus["train"], condition)
        assert torch.allclose(actual, expected, atol=2.5)
