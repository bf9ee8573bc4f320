"""95% confidence intervals and p-values for rounds that are correlated within clusters, such as games."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from refgame.experiments.result_types import PairedDifference, SeedSummary

NORMAL_QUANTILE = 1.96


@dataclass(frozen=True)
class StandardError:
    """The standard error of an estimate, and the degrees of freedom of its t distribution."""

    value: float
    degrees_of_freedom: float

    @property
    def quantile(self) -> float:
        """The 97.5% quantile of the t distribution."""
        return float(special.stdtrit(self.degrees_of_freedom, 0.975))

    @property
    def margin(self) -> float:
        """The half-width of the 95% t interval."""
        return self.quantile * self.value

    def compute_p_value(self, estimate: float) -> float:
        """Return the two-sided p-value of the t test of `estimate` against 0."""
        if self.value == 0:
            return float(estimate == 0)
        return float(2 * special.stdtr(self.degrees_of_freedom, -abs(estimate) / self.value))


def compute_standard_error(influences: np.ndarray, round_counts: np.ndarray) -> StandardError:
    """Return the cluster-robust standard error CR2, with the degrees of freedom of Bell & McCaffrey (2002).

    Args:
        influences: `[cluster]`, each cluster's term in the linearised estimate. They sum to 0. For a mean, it is the
            sum of the cluster's residuals divided by the total round count.
        round_counts: `[cluster]`, each above 0. There must be at least two clusters.
    """
    leverages = round_counts / round_counts.sum()
    # A cluster pulls the estimate toward itself, which shrinks its squared residual by the factor 1 - leverage.
    variance = np.sum(influences**2 / (1 - leverages))
    # Equal clusters give cluster_count - 1 degrees of freedom. A few dominant clusters give fewer.
    cross_terms = leverages**2 / (1 - leverages)
    degrees_of_freedom = 1 / (np.sum(leverages**2) + cross_terms.sum() ** 2 - np.sum(cross_terms**2))
    return StandardError(math.sqrt(variance), float(degrees_of_freedom))


def compute_mean_standard_error(sums: np.ndarray, round_counts: np.ndarray) -> StandardError:
    """Return the standard error of the mean over all rounds, from each cluster's `sums` and `round_counts`."""
    mean = sums.sum() / round_counts.sum()
    influences = (sums - mean * round_counts) / round_counts.sum()
    return compute_standard_error(influences, round_counts)


def compute_wilson_interval(rate: float, round_count: float, quantile: float = NORMAL_QUANTILE) -> tuple[float, float]:
    """Return Wilson's score interval of `rate`. Unlike SciPy's, it accepts a fractional `round_count`."""
    center = rate + quantile**2 / (2 * round_count)
    margin = quantile * math.sqrt(rate * (1 - rate) / round_count + quantile**2 / (4 * round_count**2))
    scale = 1 + quantile**2 / round_count
    return max(0.0, float((center - margin) / scale)), min(1.0, float((center + margin) / scale))


def compute_rate_interval(rate: float, error: StandardError | None, round_count: float) -> list[float]:
    """Return the 95% interval of a success rate.

    It is Wilson's interval with the t quantile, for the number of independent rounds that would have the standard
    error `error`. It is never narrower than Wilson's interval for `round_count` independent rounds.

    Args:
        rate: from 0 to 1.
        error: the cluster-robust standard error of `rate`; None if the rounds are independent.
        round_count: the number of rounds, with duplicates discounted.
    """
    low, high = compute_wilson_interval(rate, round_count)
    if error is None or error.value == 0 or rate in (0, 1):
        return [low, high]
    effective_count = rate * (1 - rate) / error.value**2
    clustered_low, clustered_high = compute_wilson_interval(rate, effective_count, error.quantile)
    return [min(low, clustered_low), max(high, clustered_high)]


def compute_paired_difference(
    difference: float, error: StandardError | None, discordant_rate: float, round_count: float
) -> PairedDifference:
    """Return `difference`, its 95% interval `ci95`, and the p-value `p` of the paired t test over clusters.

    A few clusters can agree by accident, which makes `error` far too small. So neither the interval nor the p-value
    claims more than independent rounds could show.

    Args:
        difference: between two success rates on the same rounds.
        error: the cluster-robust standard error of `difference`; None if there is only one cluster.
        discordant_rate: a lower bound on the fraction of rounds in which exactly one of the two agents succeeded.
        round_count: the number of rounds, with duplicates discounted.
    """
    independent_variance = max(0.0, discordant_rate - difference**2) / round_count
    margin = max(NORMAL_QUANTILE * math.sqrt(independent_variance), error.margin if error else 0.0)
    # An outcome that was never observed can still have this rate.
    unobserved_rate = compute_wilson_interval(0, round_count)[1]
    low = difference - max(margin, unobserved_rate * (1 + difference))
    high = difference + max(margin, unobserved_rate * (1 - difference))

    majority_count = round_count * (discordant_rate + abs(difference)) / 2
    minority_count = round_count * max(0.0, discordant_rate - abs(difference)) / 2
    sign_test_p = min(1.0, 2 * float(special.betainc(majority_count, minority_count + 1, 0.5))) if difference else 1.0
    t_test_p = error.compute_p_value(difference) if error else 0.0
    return {"difference": difference, "ci95": [max(-1.0, low), min(1.0, high)], "p": max(t_test_p, sign_test_p)}


def summarize_seeds(values: list[float]) -> SeedSummary:
    """Return the `mean` of one metric over several trainings, its 95% t interval `ci95`, and the `values`.

    The interval is None if all values are equal: their variance is then unknown, not 0.
    """
    mean = float(np.mean(values))
    if len(set(values)) < 2:
        return {"mean": mean, "ci95": None, "values": values}
    margin = compute_mean_standard_error(np.array(values), np.ones(len(values))).margin
    return {"mean": mean, "ci95": [mean - margin, mean + margin], "values": values}
