"""The agreement between raters who choose a candidate for the same message, as in Lazaridou et al. (2016)."""

from collections.abc import Hashable, Sequence
from itertools import combinations, pairwise
from statistics import fmean

from refgame.experiments.result_types import RaterAgreement


def compute_rater_agreement(
    choices_by_round: Sequence[Sequence[Hashable]], context_sizes: Sequence[int]
) -> RaterAgreement | None:
    """Return how often two raters agree, with a binomial test against guessing; None if no round has two raters.

    The test compares each rater of a round with the previous one. If raters guess, those comparisons are independent,
    whereas the comparisons of all pairs are not. With two raters, both are the same.

    Args:
        choices_by_round: `[round][rater]`, the chosen candidates.
        context_sizes: `[round]`, the number of candidates.

    >>> compute_rater_agreement([["a", "a"], ["a", "b"], ["b"]], [2, 2, 2])["agreement"]
    0.5
    """
    agreements = []  # of each round
    round_probabilities = []  # of agreement by chance
    comparison_outcomes = []  # of each comparison
    comparison_probabilities = []
    for choices, context_size in zip(choices_by_round, context_sizes, strict=True):
        if len(choices) < 2:
            continue
        agreements.append(fmean(first == second for first, second in combinations(choices, 2)))
        round_probabilities.append(1 / context_size)
        comparison_outcomes += [first == second for first, second in pairwise(choices)]
        comparison_probabilities += [1 / context_size] * (len(choices) - 1)
    if not agreements:
        return None

    from scipy.stats import binomtest  # deferred, because it takes about a second

    return {
        "agreement": fmean(agreements),
        "chance": fmean(round_probabilities),
        "round_count": len(agreements),
        "comparison_count": len(comparison_outcomes),
        "p": float(
            binomtest(sum(comparison_outcomes), len(comparison_outcomes), fmean(comparison_probabilities)).pvalue
        ),
    }
