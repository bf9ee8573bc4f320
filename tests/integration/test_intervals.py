"""Every interval and p-value is calibrated in seeded simulations of few, unequal and correlated games."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from refgame.app.study.results import compare_within_participants
from refgame.experiments.estimation.estimate import compute_log_likelihood_interval, compute_parameter_intervals
from refgame.experiments.evaluation.human_estimate import estimate_success
from refgame.experiments.metrics.intervals import summarize_seeds
from refgame.experiments.metrics.success_counts import SuccessCounts

TRUE_RATE = 0.8  # the mean of Beta(8, 2)
SIMULATION_COUNT = 1000
GAME_SIZES_BY_DESIGN = {
    "3 equal": [40] * 3,
    "5 equal": [40] * 5,
    "8 equal": [40] * 8,
    "10 equal": [40] * 10,
    "30 equal": [40] * 30,
    "3 unequal": [10, 40, 80],
    "8 unequal": [5, 10, 10, 20, 40, 60, 80, 120],
    "one dominant": [200] + [10] * 7,
}
# The quick tests include one design.
parametrize_designs = pytest.mark.parametrize(
    "game_sizes",
    [
        pytest.param(game_sizes, id=design, marks=[] if design == "8 unequal" else [pytest.mark.slow])
        for design, game_sizes in GAME_SIZES_BY_DESIGN.items()
    ],
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_game_ids(game_sizes):
    return np.arange(len(game_sizes)).repeat(game_sizes)


def sample_success(rng, game_ids, beta_parameters=(8, 2)):
    """Return one outcome for each round, with each game's success rate sampled from a beta distribution."""
    return rng.random(len(game_ids)) < rng.beta(*beta_parameters, game_ids.max() + 1)[game_ids]


def count_successes(success_by_pair, clusters):
    """Return the counts of `success_by_pair [pair][round]`. `clusters` is `[round]`, `[round, way]` or None."""
    success = np.stack(success_by_pair, 1)
    if clusters is not None:
        clusters = clusters.reshape(len(success), -1)
    return SuccessCounts.from_outcomes(success, np.zeros(len(success), int), ("all",), clusters)


def compute_success_interval(success, clusters):
    return count_successes([success], clusters).compute_success_rate(0)["ci95"]


def compute_bernoulli_log_likelihoods(success, parameters):
    return -np.logaddexp(0, np.where(success, -1, 1) * parameters["logit"])


def assert_nominal_coverage(intervals, true_value):
    """Assert that about 95% of `intervals` contain `true_value`."""
    low, high = np.array(intervals).T
    coverage = np.mean((low <= true_value) & (true_value <= high))
    assert 0.92 <= coverage <= 0.99


def assert_calibrated_under_null(paired_differences):
    """Assert that the intervals cover 0, and that the rejection rate is not significantly above 5%."""
    assert_nominal_coverage([difference["ci95"] for difference in paired_differences], 0)
    rejection_count = sum(difference["p"] < 0.05 for difference in paired_differences)
    assert stats.binomtest(rejection_count, len(paired_differences), 0.05, "greater").pvalue > 0.05


@parametrize_designs
def test_success_interval_covers_the_true_rate(rng, game_sizes):
    game_ids = make_game_ids(game_sizes)
    intervals = [compute_success_interval(sample_success(rng, game_ids), game_ids) for _ in range(SIMULATION_COUNT)]
    assert_nominal_coverage(intervals, TRUE_RATE)


@pytest.mark.parametrize("game_count", [3, 8, 30])
def test_success_interval_is_about_as_wide_as_the_t_interval(rng, game_count):
    game_ids = make_game_ids([40] * game_count)
    outcomes = [sample_success(rng, game_ids) for _ in range(300)]
    widths = [np.ptp(compute_success_interval(success, game_ids)) for success in outcomes]
    game_rates = np.reshape(outcomes, (300, game_count, 40)).mean(-1)  # [simulation, game]
    t_widths = 2 * stats.t.ppf(0.975, game_count - 1) * stats.sem(game_rates, axis=1)
    assert np.mean(widths) < 1.05 * np.mean(t_widths)


@parametrize_designs
def test_paired_difference_is_calibrated(rng, game_sizes):
    game_ids = make_game_ids(game_sizes)
    paired_differences = []
    for _ in range(SIMULATION_COUNT):
        counts = count_successes([sample_success(rng, game_ids), sample_success(rng, game_ids)], game_ids)
        paired_differences.append(counts.compute_success_difference(0, 1))
    assert_calibrated_under_null(paired_differences)


@pytest.mark.parametrize("game_count", [4, 8])
def test_p_value_has_the_power_of_the_paired_t_test(rng, game_count):
    game_ids = make_game_ids([40] * game_count)
    p_values = []
    t_test_p_values = []
    for _ in range(300):
        better_success = sample_success(rng, game_ids)
        worse_success = sample_success(rng, game_ids, beta_parameters=(6, 4))
        counts = count_successes([better_success, worse_success], game_ids)
        p_values.append(counts.compute_success_difference(0, 1)["p"])
        t_test = stats.ttest_rel(np.bincount(game_ids, better_success), np.bincount(game_ids, worse_success))
        t_test_p_values.append(t_test.pvalue)
    assert np.less(p_values, 0.05).mean() == pytest.approx(np.less(t_test_p_values, 0.05).mean(), abs=0.01)


@pytest.mark.parametrize("round_count", [20, 100, pytest.param(3000, marks=pytest.mark.slow)])
def test_independent_rounds_are_calibrated(rng, round_count):
    all_counts = [count_successes(rng.random((2, round_count)) < TRUE_RATE, None) for _ in range(SIMULATION_COUNT)]
    assert_nominal_coverage([counts.compute_success_rate(0)["ci95"] for counts in all_counts], TRUE_RATE)
    assert_calibrated_under_null([counts.compute_success_difference(0, 1) for counts in all_counts])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("concept_count", "round_count"),
    [pytest.param(8, 1000, marks=pytest.mark.slow), (29, 200), pytest.param(29, 1000, marks=pytest.mark.slow)],
)
def test_two_way_clustered_interval_covers_the_true_rate(rng, concept_count, round_count):
    intervals = []
    for _ in range(SIMULATION_COUNT):
        targets = rng.integers(concept_count, size=round_count)
        distractors = (targets + rng.integers(1, concept_count, round_count)) % concept_count
        concept_rates = rng.beta(8, 2, concept_count)
        success = rng.random(round_count) < (concept_rates[targets] + concept_rates[distractors]) / 2
        intervals.append(compute_success_interval(success, np.stack([targets, distractors], 1)))
    assert_nominal_coverage(intervals, TRUE_RATE)


@parametrize_designs
def test_parameter_and_log_likelihood_intervals_cover_the_true_values(rng, game_sizes):
    """The model is a Bernoulli rate on the logit scale, whose maximum likelihood estimate is known."""
    game_ids = make_game_ids(game_sizes)
    logit_intervals = []
    mean_log_likelihood_intervals = []
    for _ in range(SIMULATION_COUNT):
        success = sample_success(rng, game_ids)
        if success.all():  # the estimate is infinite
            continue
        compute_log_likelihoods = partial(compute_bernoulli_log_likelihoods, success)
        estimate = {"logit": np.log(success.mean() / (1 - success.mean()))}
        intervals = compute_parameter_intervals(compute_log_likelihoods, estimate, game_ids, {"logit": (-50, 50)})
        logit_intervals.append(intervals["logit"])
        sum_interval = compute_log_likelihood_interval(compute_log_likelihoods({"logit": 1.0}), game_ids)
        mean_log_likelihood_intervals.append(np.array(sum_interval) / len(game_ids))

    assert_nominal_coverage(logit_intervals, np.log(TRUE_RATE / (1 - TRUE_RATE)))
    true_mean_log_likelihood = -TRUE_RATE * np.logaddexp(0, -1) - (1 - TRUE_RATE) * np.logaddexp(0, 1)
    assert_nominal_coverage(mean_log_likelihood_intervals, true_mean_log_likelihood)


@parametrize_designs
def test_human_success_interval_covers_the_true_rate(rng, game_sizes):
    game_ids = make_game_ids(game_sizes)
    intervals = []
    for _ in range(SIMULATION_COUNT):
        model_success = (rng.random(len(game_ids)) < 0.9).astype(float)
        weights = rng.exponential(size=len(game_ids))
        weighted_differences = weights * (sample_success(rng, game_ids) - model_success)
        intervals.append(estimate_success(model_success, weighted_differences, weights, game_ids)["ci95"])
    assert_nominal_coverage(intervals, TRUE_RATE)


@pytest.mark.parametrize(
    "round_counts",
    [
        [10] * 3,
        pytest.param([10] * 8, marks=pytest.mark.slow),
        [2, 3, 10, 10, 10, 10, 10, 10],
        pytest.param([10] * 30, marks=pytest.mark.slow),
    ],
)
def test_within_participant_difference_is_calibrated(rng, round_counts):
    paired_differences = []
    for _ in range(SIMULATION_COUNT):
        outcomes = [tuple(rng.random((2, round_count)) < rng.beta(8, 2, (2, 1))) for round_count in round_counts]
        paired_differences.append(compare_within_participants(outcomes))
    assert_calibrated_under_null(paired_differences)


def test_interval_over_seeds_covers_the_true_mean(rng):
    samples = rng.normal(size=(SIMULATION_COUNT, 3))
    assert_nominal_coverage([summarize_seeds(sample.tolist())["ci95"] for sample in samples], 0)
