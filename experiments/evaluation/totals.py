"""The running totals of an evaluation. Only sums and a sample of the messages are kept in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refgame.experiments.metrics.success_counts import SuccessCounts


@dataclass(frozen=True, kw_only=True)
class MetricSums:
    """Sums over rounds. The field names are keys in checkpoints. The listener axis ends with the judges."""

    unknown: np.ndarray  # [speaker, listener], messages with no word in the listener's vocabulary
    surprisal: np.ndarray  # [speaker, listener], the negative log probability of the target, in nats
    guessed: np.ndarray | None = None  # [speaker, listener], guessed rounds; None after a checkpoint of release 0.2.0
    cut: np.ndarray  # [speaker], messages truncated to `max_words`
    words: np.ndarray  # [speaker, repetition], words in the received messages
    leaks: np.ndarray | None = None  # [speaker], messages that quote a candidate's identifier; None if no speaker can
    by_repetition: np.ndarray | None = None  # [repetition, column], successes and lastly rounds; only in repeated games
    usage: np.ndarray | None = None  # [speakers and then listeners, `USAGE_KEYS`]; only with chat models

    def __add__(self, other: MetricSums) -> MetricSums:
        # A checkpoint of release 0.2.0 can have `leaks` for a speaker that cannot leak, and later blocks then lack it.
        other_sums = other.to_dict()
        return MetricSums(**{name: sums + other_sums.get(name, 0) for name, sums in self.to_dict().items()})

    def to_dict(self) -> dict[str, np.ndarray]:
        """Return the fields that are not None, by name."""
        return {name: sums for name, sums in vars(self).items() if sums is not None}


@dataclass
class EvaluationTotals:
    """Aggregates over a set of episodes. Adding two of them merges their episodes."""

    success_counts: SuccessCounts  # see `EvaluationPlan.get_column_index` for the columns
    metric_sums: MetricSums
    sample_round_indices: np.ndarray  # [round in the language sample]
    sample_texts: list[list[str]]  # [speaker][round in the language sample]
    sample_targets: Tensor  # [round in the language sample, feature]
    episode_count: int = 0
    elapsed_seconds: float = 0.0

    def __add__(self, other: EvaluationTotals) -> EvaluationTotals:
        sample_targets = self.sample_targets
        if len(other.sample_targets):
            sample_targets = torch.cat([sample_targets, other.sample_targets])
        return EvaluationTotals(
            self.success_counts + other.success_counts,
            self.metric_sums + other.metric_sums,
            np.concatenate([self.sample_round_indices, other.sample_round_indices]),
            [texts + other_texts for texts, other_texts in zip(self.sample_texts, other.sample_texts, strict=True)],
            sample_targets,
            self.episode_count + other.episode_count,
            self.elapsed_seconds + other.elapsed_seconds,
        )

    def get_language_sample(self, speaker_index: int) -> tuple[list[str], Tensor]:
        """Return one speaker's sampled texts and their targets' `[message, feature]` features, in round order."""
        sort_order = self.sample_round_indices.argsort()
        texts = [self.sample_texts[speaker_index][index] for index in sort_order]
        return texts, self.sample_targets[torch.from_numpy(sort_order)]

    def to_state_dict(self) -> dict[str, Any]:
        """Return the totals in their checkpoint format, with tensors in place of NumPy arrays."""
        arrays = {
            "labels": self.success_counts.cluster_labels,
            "counts": self.success_counts.counts,
            "numbers": self.sample_round_indices,
            **self.metric_sums.to_dict(),
        }
        return {
            "arrays": {name: torch.tensor(array) for name, array in arrays.items()},
            "conditions": self.success_counts.conditions,
            "rest": [self.sample_texts, self.sample_targets, self.episode_count, self.elapsed_seconds],
        }

    @classmethod
    def from_state_dict(cls, state_dict: dict[str, Any], is_clustered: bool) -> EvaluationTotals:
        """Rebuild totals from the output of `to_state_dict`. `is_clustered` is that of the `EvaluationPlan`."""
        arrays = {name: tensor.numpy() for name, tensor in state_dict["arrays"].items()}
        cluster_labels = arrays.pop("labels")
        counts = arrays.pop("counts")
        sample_round_indices = arrays.pop("numbers")
        success_counts = SuccessCounts(state_dict["conditions"], cluster_labels, counts, is_clustered)
        return cls(success_counts, MetricSums(**arrays), sample_round_indices, *state_dict["rest"])
