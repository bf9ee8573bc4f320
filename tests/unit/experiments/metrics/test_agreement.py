"""The agreement between raters, and its binomial test."""

import random

import pytest

from refgame.experiments.metrics.agreement import compute_rater_agreement


def test_two_raters_match_a_count_and_the_binomial_formula():
    agreement = compute_rater_agreement([["a", "a"]] * 9 + [["a", "b"]], [2] * 10)
    assert agreement == {
        "agreement": 0.9,
        "chance": 0.5,
        "round_count": 10,
        "comparison_count": 10,
        "p": pytest.approx(22 / 1024),
    }


def test_agreement_of_three_raters_is_over_all_pairs():
    agreement = compute_rater_agreement([["a", "b", "a"], ["c"]], [3, 3])
    assert agreement["agreement"] == pytest.approx(1 / 3)
    assert agreement["comparison_count"] == 2


def test_there_is_no_agreement_without_a_second_rater():
    assert compute_rater_agreement([["a"], ["b"]], [2, 2]) is None


def test_guessing_raters_are_significant_at_most_five_percent_of_the_time():
    rng = random.Random(0)
    significant_count = 0
    for _ in range(400):
        choices = [[rng.randrange(3) for _ in range(5)] for _ in range(20)]
        significant_count += compute_rater_agreement(choices, [3] * 20)["p"] < 0.05
    assert significant_count / 400 < 0.07
