"""Human success and message length by repetition, in repeated games."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from refgame.experiments.result_types import RepetitionCurve, RepetitionCurves
from refgame.games import Game, Rounds
from refgame.games.records import Record


def compute_human_repetition_curves(game: Game, rounds: Rounds) -> RepetitionCurves:
    """Return those of `by_repetition` and `words_by_repetition` that the recorded `rounds` have data for.

    If a round has several listeners, each listener's choice counts once.
    """
    if "people" in rounds.gaps:
        return {}
    curves: RepetitionCurves = {}
    columns = rounds.source
    repetitions = columns["repetition"]
    if "listeners" in columns and columns["listeners"].any():
        curves["by_repetition"] = _average_by_repetition(repetitions, columns["understood"], columns["listeners"])
    elif rounds.choice is not None:
        is_correct = (rounds.choice == rounds.target).numpy()
        curves["by_repetition"] = _average_by_repetition(repetitions, is_correct)
    if rounds.said is not None and "said" not in rounds.gaps:
        word_counts = [len(game.tokenize(text)) for text in rounds.said]
        curves["words_by_repetition"] = _average_by_repetition(repetitions, word_counts)
    return curves


def compute_record_repetition_curves(game: Game, records: Sequence[Record]) -> RepetitionCurves:
    """Return `by_repetition` and `words_by_repetition` for the episode `records` of a study."""
    repetitions = [record["repetition"] for record in records]
    is_correct = [record["choice"] == record["target"] for record in records]
    word_counts = [len(game.tokenize(record["message"])) for record in records]
    return {
        "by_repetition": _average_by_repetition(repetitions, is_correct),
        "words_by_repetition": _average_by_repetition(repetitions, word_counts),
    }


def _average_by_repetition(
    repetitions: ArrayLike, sums: ArrayLike, counts: np.ndarray | None = None
) -> RepetitionCurve:
    """Return the mean for each repetition number. Round `i` adds `sums[i]` over `counts[i]` observations, or over 1."""
    numbers, indices = np.unique(np.asarray(repetitions).astype(int), return_inverse=True)
    total_sums = np.bincount(indices, np.asarray(sums))
    total_counts = np.bincount(indices, counts)
    means = {}
    for number, total, count in zip(numbers, total_sums, total_counts, strict=True):
        if count:
            means[str(number)] = float(total / count)
    return means
