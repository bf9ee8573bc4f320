"""`SuccessCounts` gives the intervals and p-values that can be derived by hand or with SciPy."""

import numpy as np
import pytest
from scipy import stats

from refgame.experiments.metrics.intervals import summarize_seeds
from refgame.experiments.metrics.success_counts import SuccessCounts


def count_successes(success, clusters=None):
    """Return the counts of `success`, which is `[round]` or `[round, pair]`, as one condition."""
    success = np.array(success).reshape(len(success), -1)
    return SuccessCounts.from_outcomes(success, np.zeros(len(success), int), ("all",), clusters)


def test_interval_of_independent_rounds_has_the_binomial_width():
    success = np.random.default_rng(0).random(10_000) < 0.8
    low, high = count_successes(success).compute_success_rate(0)["ci95"]
    standard_error = (0.8 * 0.2 / 10_000) ** 0.5
    assert high - low == pytest.approx(2 * 1.96 * standard_error, rel=0.15)


def test_interval_without_failures_is_wilsons():
    interval = count_successes([True] * 10).compute_success_rate(0)["ci95"]
    assert interval == pytest.approx([0.722, 1], abs=0.001)


def test_wilson_lower_bound_matches_scipy():
    low, _ = count_successes([True] * 19 + [False]).compute_success_rate(0)["ci95"]
    assert low == pytest.approx(stats.binomtest(19, 20).proportion_ci(method="wilson").low, abs=1e-4)


def test_interval_width_depends_on_the_cluster_count():
    game_ids = np.arange(100).repeat(100)
    low, high = count_successes(game_ids % 2 == 0, game_ids[:, None]).compute_success_rate(0)["ci95"]
    standard_error = (0.5 * 0.5 / 100) ** 0.5
    assert high - low == pytest.approx(2 * 1.96 * standard_error, rel=0.15)


def test_counts_of_blocks_sum_to_the_counts_of_all_rounds():
    success = np.random.default_rng(0).random((900, 1)) < 0.7
    condition = np.arange(900) % 2
    clusters = np.arange(900)[:, None] % 70

    def count_block(rows):
        return SuccessCounts.from_outcomes(success[rows], condition[rows], ("a", "b"), clusters[rows])

    summed_counts = count_block(slice(40)) + count_block(slice(40, 900))
    assert summed_counts.compute_success_rate(0) == count_block(slice(900)).compute_success_rate(0)


def test_paired_test_detects_a_small_consistent_difference():
    base_success = np.random.default_rng(0).random(2000) < 0.5
    improved_success = base_success | (np.arange(2000) % 49 == 0)
    counts = count_successes(np.stack([improved_success, base_success, base_success], 1))

    paired_difference = counts.compute_success_difference(0, 1)
    assert 0 < paired_difference["ci95"][0] < paired_difference["difference"] < 0.015
    assert paired_difference["p"] < 0.001
    assert counts.compute_success_difference(1, 2)["p"] == 1


def test_difference_of_identical_outcomes_has_a_nonzero_interval():
    interval = count_successes([[True, True]] * 10).compute_success_difference(0, 1)["ci95"]
    assert interval == pytest.approx([-0.278, 0.278], abs=0.001)


def test_three_games_that_each_differ_in_one_round_are_not_significant():
    round_indices = np.arange(120)
    success = np.stack([np.ones(120, bool), round_indices % 40 > 0], 1)
    paired_difference = count_successes(success, round_indices[:, None] // 40).compute_success_difference(0, 1)
    assert paired_difference["p"] == pytest.approx(0.25)
    assert paired_difference["ci95"][0] < 0


def test_interval_over_seeds_is_students_t():
    assert summarize_seeds([1, 2, 3])["ci95"] == pytest.approx([2 - 2.484, 2 + 2.484], abs=0.001)


def test_identical_seeds_have_no_interval():
    assert summarize_seeds([1, 1, 1])["ci95"] is None
