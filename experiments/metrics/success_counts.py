"""Success counts by cluster, in bounded memory."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from refgame.experiments.result_types import PairedDifference, RateEstimate, SuccessRate

from .clusters import MIN_CLUSTER_COUNT, ROUND_GROUP_COUNT
from .intervals import StandardError, compute_mean_standard_error, compute_paired_difference, compute_rate_interval

_ROUND_COLUMN = -1
_DUPLICATE_COLUMN = -2
_ALL_CONDITIONS = -1


@dataclass(frozen=True)
class SuccessCounts:
    """Success counts for each cell, which is a set of rounds with the same cluster labels.

    A column is one pair of agents, and all columns played the same rounds. The last two columns are the sum of
    `RoundClusters.duplicate_counts` and the round count.
    """

    conditions: tuple[str, ...]
    cluster_labels: np.ndarray  # [cell, way], sorted
    counts: np.ndarray  # [cell, condition, column]
    is_clustered: bool = True  # if False, `cluster_labels` are arbitrary groups of independent rounds

    @classmethod
    def from_outcomes(
        cls,
        success: np.ndarray,
        condition: np.ndarray,
        conditions: tuple[str, ...],
        clusters: np.ndarray | None = None,
        duplicate_counts: np.ndarray | None = None,
        is_clustered: bool = True,
    ) -> SuccessCounts:
        """Count `success [round, column]` by cluster and condition.

        Args:
            success: `[round, column]`, 1 for a success.
            condition: `[round]`, indices into `conditions`.
            conditions: their names.
            clusters: as `RoundClusters.labels`; None if the rounds are independent.
            duplicate_counts: as `RoundClusters.duplicate_counts`; None if no round is a duplicate.
            is_clustered: False if `clusters` are arbitrary groups of independent rounds.
        """
        if clusters is None:
            clusters = np.arange(len(success))[:, None] % ROUND_GROUP_COUNT
            is_clustered = False
        labels, cell_indices = _find_cells(clusters)
        bins = cell_indices * len(conditions) + condition
        ones = np.ones(len(success))
        columns = [*success.T, ones if duplicate_counts is None else duplicate_counts, ones]
        counts = np.stack([np.bincount(bins, column, len(labels) * len(conditions)) for column in columns], -1)
        return cls(conditions, labels, counts.reshape(len(labels), len(conditions), -1), is_clustered)

    def __add__(self, other: SuccessCounts) -> SuccessCounts:
        labels, cell_indices = _find_cells(np.concatenate([self.cluster_labels, other.cluster_labels]))
        counts = np.zeros((len(labels), *self.counts.shape[1:]))
        counts[cell_indices[: len(self.cluster_labels)]] = self.counts
        counts[cell_indices[len(self.cluster_labels) :]] += other.counts
        return replace(self, cluster_labels=labels, counts=counts)

    def compute_success_rate(self, column: int, counts_duplicates: bool = False) -> SuccessRate:
        """Return the success rate of `column` and its 95% interval, overall and by condition.

        With `counts_duplicates`, a duplicate round is new evidence, as it is when another person answers it.
        """
        totals = self._counts.sum(0)

        def estimate_rate(index: int) -> RateEstimate:
            round_count = totals[index, _ROUND_COLUMN]
            rate = float(totals[index, column] / round_count)
            error = None
            if self.is_clustered and self._count_clusters(index) >= MIN_CLUSTER_COUNT:
                error = self._compute_standard_error(self._counts[:, index, column], index)
            effective_count = round_count if counts_duplicates else self._count_effective_rounds(index)
            return {"success": rate, "ci95": compute_rate_interval(rate, error, effective_count)}

        estimates = {
            name: estimate_rate(index) for index, name in enumerate(self.conditions) if totals[index, _ROUND_COLUMN]
        }
        return {
            **estimate_rate(_ALL_CONDITIONS),
            "by_condition": {name: estimate["success"] for name, estimate in estimates.items()},
            "ci95_by_condition": {name: estimate["ci95"] for name, estimate in estimates.items()},
        }

    def compute_success_difference(
        self, column: int, other_column: int, counts_duplicates: bool = False
    ) -> PairedDifference:
        """Return the success rate of `column` minus that of `other_column`, with its interval and p-value.

        `counts_duplicates` is as for `compute_success_rate`.
        """
        counts = self._counts[:, _ALL_CONDITIONS]
        differences = counts[:, column] - counts[:, other_column]
        round_count = counts[:, _ROUND_COLUMN].sum()
        error = None
        if self._count_clusters(_ALL_CONDITIONS) >= MIN_CLUSTER_COUNT:
            error = self._compute_standard_error(differences, _ALL_CONDITIONS)
        return compute_paired_difference(
            float(differences.sum() / round_count),
            error,
            discordant_rate=float(np.abs(differences).sum() / round_count),
            round_count=float(round_count) if counts_duplicates else self._count_effective_rounds(_ALL_CONDITIONS),
        )

    def describe_sparse_conditions(self, unit: str) -> list[str]:
        """Return a note that names the conditions with too few clusters for a clustered interval, if there are any."""
        names = [
            name for index, name in enumerate(self.conditions) if 0 < self._count_clusters(index) < MIN_CLUSTER_COUNT
        ]
        if not self.is_clustered or not names:
            return []
        return [
            f"These conditions have fewer than {MIN_CLUSTER_COUNT} {unit} each, so their intervals describe those "
            f"{unit} alone: {', '.join(names)}."
        ]

    @cached_property
    def _counts(self) -> np.ndarray:
        """`counts`, with the sum over all conditions appended as one more condition."""
        return np.concatenate([self.counts, self.counts.sum(1, keepdims=True)], 1)

    def _count_clusters(self, condition: int) -> int:
        has_rounds = self._counts[:, condition, _ROUND_COLUMN] > 0
        return len(np.unique(self.cluster_labels[has_rounds, 0]))

    def _count_effective_rounds(self, condition: int) -> float:
        """Return Kish's effective sample size, in which the duplicates of a round are one observation."""
        totals = self._counts[:, condition].sum(0)
        return max(1.0, float(totals[_ROUND_COLUMN] ** 2 / totals[_DUPLICATE_COLUMN]))

    def _compute_standard_error(self, sums: np.ndarray, condition: int) -> StandardError:
        """Return the standard error of the mean over the rounds of `condition`, from `sums [cell]`."""
        round_counts = self._counts[:, condition, _ROUND_COLUMN]
        has_rounds = round_counts > 0
        sums, round_counts, labels = sums[has_rounds], round_counts[has_rounds], self.cluster_labels[has_rounds]

        def compute_error(cluster_labels: np.ndarray) -> StandardError:
            """Each cell counts in every cluster that its row of `cluster_labels` names."""
            clusters = np.unique(cluster_labels.flatten(), return_inverse=True)[1]
            cluster_sums = np.bincount(clusters, sums.repeat(cluster_labels.shape[1]))
            cluster_counts = np.bincount(clusters, round_counts.repeat(cluster_labels.shape[1]))
            return compute_mean_standard_error(cluster_sums, cluster_counts)

        one_way = compute_error(labels[:, :1])
        way_count = labels.shape[1]
        if way_count == 1:
            return one_way
        # Two rounds are correlated if they share a label in any way, such as one's target concept and the other's
        # distractor concept. The sum over clusters counts a cell's own variance once for each way.
        cell_variance = compute_error(np.arange(len(labels))[:, None]).value ** 2
        label_count = len(np.unique(labels))
        bias_correction = (label_count - 1) / max(1, label_count - way_count)  # a label's partners offset its effect
        cluster_variance = (way_count * bias_correction * compute_error(labels).value) ** 2
        variance = cluster_variance - (way_count - 1) * cell_variance
        return replace(one_way, value=math.sqrt(max(variance, one_way.value**2)))


def _find_cells(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of `labels [round, way]`, sorted, and each row's index among them."""
    keys = np.ravel_multi_index(labels.T, labels.max(0) + 1)
    _, first_rows, cell_indices = np.unique(keys, return_index=True, return_inverse=True)
    return labels[first_rows], cell_indices
