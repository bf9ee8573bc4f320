"""Assigns recorded rounds to clusters: sets of rounds that are not independent, such as those of one game."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from refgame.games import Game, Rounds
from refgame.games.datasets.corpus import get_game_indices
from refgame.games.repeated import is_repeated

MIN_CLUSTER_COUNT = 3  # for an interval over clusters
# Beyond these counts, clusters or independent rounds are merged into groups. Groups are independent too, and their
# counts take fixed memory.
_MAX_CLUSTER_COUNT = 1024
ROUND_GROUP_COUNT = 256


@dataclass(frozen=True)
class RoundClusters:
    unit: str  # what a cluster is, such as "games"; "rounds" if the rounds count as independent
    labels: np.ndarray  # [round, way]: rounds that share a label are not independent
    duplicate_counts: np.ndarray  # [round]: how often an identical round occurs
    notes: list[str]


def select_cluster_unit(cluster_counts: dict[str, int], min_count: int = MIN_CLUSTER_COUNT) -> tuple[str, list[str]]:
    """Return the first unit of `cluster_counts` with `min_count` clusters or more, else "rounds".

    The second result has a note if that skips a unit, since an interval then does not generalise over it.
    """
    selected_unit = "rounds"
    skipped_units = []
    for unit, count in cluster_counts.items():
        if count >= min_count:
            selected_unit = unit
            break
        skipped_units.append(unit)
    if not skipped_units:
        return selected_unit, []
    units = " and ".join(skipped_units)
    note = f"With fewer than {min_count} {units}, intervals are over {selected_unit}, and describe those {units} alone."
    return selected_unit, [note]


def find_clusters(
    game: Game, rounds: Rounds, with_messages: bool, with_choices: bool, min_count: int = MIN_CLUSTER_COUNT
) -> RoundClusters:
    """Cluster `rounds` by their `game` column, else by `game.get_cluster_ids`, else not at all.

    Rounds with the same target and distractors are duplicates, and belong to the cluster of the first of them.

    Args:
        game: the game that the rounds belong to.
        rounds: recorded rounds.
        with_messages: whether messages are replayed. Rounds with different messages are then no duplicates.
        with_choices: whether choices are replayed. Each game then has another listener, and keeps its duplicates.
        min_count: as for `select_cluster_unit`.
    """
    messages = rounds.require_messages() if with_messages else [""] * len(rounds)
    if is_repeated(rounds):
        messages = np.arange(len(rounds))  # each round has another history, so none is a duplicate
    rows = zip(game.names(rounds.get_target_first_context()), messages, strict=True)
    originals = _find_first_occurrences((target, frozenset(distractors), text) for (target, *distractors), text in rows)
    duplicate_counts = np.bincount(originals)[originals]
    games = get_game_indices(rounds)
    if with_choices and games is not None:
        originals = _find_first_occurrences(zip(originals.tolist(), games.tolist(), strict=True))
    unique_rounds, round_labels = np.unique(originals, return_inverse=True)

    notes = []
    duplicate_count = len(rounds) - len(unique_rounds)
    if duplicate_count > 0.01 * len(rounds):
        notes.append(f"{duplicate_count:,} rounds repeat others, and add nothing to an interval.")
    labels_by_unit = {}
    for unit, labels in _get_labels_by_unit(game, rounds).items():
        # Many games that all duplicate one or two are no unit, and the note on duplicates explains that.
        if len(np.unique(labels[originals])) >= min_count or len(np.unique(labels)) < min_count:
            labels_by_unit[unit] = labels[originals]
    unit, unit_notes = select_cluster_unit(
        {unit: len(np.unique(labels)) for unit, labels in labels_by_unit.items()}, min_count
    )
    if unit == "rounds":
        return RoundClusters(unit, round_labels[:, None] % ROUND_GROUP_COUNT, duplicate_counts, notes + unit_notes)
    labels = np.unique(labels_by_unit[unit], return_inverse=True)[1]
    return RoundClusters(unit, labels % _MAX_CLUSTER_COUNT, duplicate_counts, notes + unit_notes)


def find_response_clusters(game: Game, rounds: Rounds) -> tuple[np.ndarray, str, list[str]]:
    """Return each round's cluster index, and the two results of `select_cluster_unit`.

    This is for people's answers, so no round is a duplicate: two people who answer alike are two observations.
    """
    labels_by_unit = {unit: labels[:, 0] for unit, labels in _get_labels_by_unit(game, rounds).items()}
    unit, notes = select_cluster_unit({unit: len(np.unique(labels)) for unit, labels in labels_by_unit.items()})
    labels = labels_by_unit.get(unit, np.arange(len(rounds)))
    return np.unique(labels, return_inverse=True)[1], unit, notes


def _get_labels_by_unit(game: Game, rounds: Rounds) -> dict[str, np.ndarray]:
    """Return `[round, way]` labels for each unit that `rounds` have, in order of preference."""
    labels_by_unit = {}
    if (games := get_game_indices(rounds)) is not None:
        labels_by_unit["games"] = games[:, None]
    if (labels := game.get_cluster_ids(rounds)) is not None:
        labels_by_unit[game.cluster_unit] = labels
    return labels_by_unit


def _find_first_occurrences(keys: Iterable) -> np.ndarray:
    """Return, for each key, the index at which it first occurs."""
    first_indices: dict = {}
    return np.array([first_indices.setdefault(key, index) for index, key in enumerate(keys)])
