"""Load a corpus of human rounds, and divide it into train, dev and test splits."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from refgame.games.base import Game
from refgame.games.kit import SPLITS
from refgame.games.repeated import is_repeated
from refgame.games.rounds import Rounds
from refgame.utils.errors import InputError
from refgame.utils.interning import intern_values

from .rounds import read_rounds
from .table import MISSING_ID_VALUES

# The acceptable fraction of all rounds in each of the dev and test splits.
_MIN_HELD_OUT_FRACTION = 0.04
_MAX_HELD_OUT_FRACTION = 0.2


def load_corpus(game: Game, corpus: Any = None, **options: bool) -> dict[str, Rounds]:
    """Return the rounds of `corpus` by split: `train`, `dev` and `test`.

    Args:
        game: parses the candidates.
        corpus: a table with messages, as for `read_rounds`; by default the game's corpus. It is split by its `split`
            column; else as published; else about 80/10/10 in row order, with all rounds of a `game` in one split.
        options: passed to `read_rounds`.

    >>> len(load_corpus(load_game("colors"))["train"])  # doctest: +SKIP
    15665
    """
    source = game.corpus_reader.resolve_corpus_path(corpus) if isinstance(corpus, str | Path | None) else corpus
    rounds = game.corpus_reader.read_corpus(source) if corpus is None else None
    if not rounds:
        rounds = read_rounds(game, source, in_parts=True, **options)
    rounds.require_messages()
    corpus_name = source if isinstance(source, Path) else "the corpus"
    split_indices = _assign_splits(game, rounds, corpus_name)
    rounds_by_split = {
        split: rounds[torch.from_numpy(np.flatnonzero(split_indices == index))] for index, split in enumerate(SPLITS)
    }
    for split in ("train", "dev"):
        if not len(rounds_by_split[split]):
            raise InputError(f"{corpus_name} has no rounds for the {split} split: add rounds, or a split column")
    return rounds_by_split


def get_game_indices(rounds: Rounds) -> np.ndarray | None:
    """Return the `[round]` rank of each round's `game` id, or None if `rounds` have no such column.

    Each round whose id is missing counts as a separate game, and gets an index above all ranks.
    """
    if "game" not in rounds.source:
        return None
    game_ids, game_indices = np.unique(rounds.source["game"], return_inverse=True)
    is_missing_id = np.array([str(game_id).lower() in MISSING_ID_VALUES for game_id in game_ids])
    return np.where(is_missing_id[game_indices], len(game_ids) + np.arange(len(rounds)), game_indices)


def _assign_splits(game: Game, rounds: Rounds, corpus_name: Path | str) -> np.ndarray:
    """Return `[round]` indices into `SPLITS`: from the `split` column, else as published, else about 80/10/10."""
    if "split" in rounds.gaps:
        raise InputError(rounds.gaps["split"])
    if "split" in rounds.source:
        return np.array([SPLITS.index(cell.lower()) for cell in rounds.source["split"]])
    published_splits = game.corpus_reader.get_published_splits(rounds)
    if published_splits is not None:
        return published_splits
    game_indices = get_game_indices(rounds)
    if game_indices is not None and len(np.unique(game_indices)) >= len(SPLITS):
        return _split_by_games(game_indices, corpus_name)
    if is_repeated(rounds):
        raise InputError(
            f"{corpus_name} needs at least three games, since a repeated game is never divided between splits: "
            "pass it as rounds= to play all of it"
        )
    return np.digitize(np.arange(len(rounds)), _compute_split_boundaries(len(rounds)))


def _compute_split_boundaries(item_count: int) -> np.ndarray:
    """Return the first dev and test index of an 80/10/10 split of `item_count` items, leaving at least one for each."""
    dev_start = min(0.8 * item_count, item_count - 2)
    test_start = min(0.9 * item_count, item_count - 1)
    return np.floor([dev_start, test_start])


def _split_by_games(game_indices: np.ndarray, corpus_name: Path | str) -> np.ndarray:
    """Return `[round]` split indices that keep each game of `game_indices [round]` in one split.

    The boundaries are at 80% and 90% of the games or, if unequal game lengths unbalance those splits, of the rounds.
    """
    round_count = len(game_indices)
    unique_games, game_ranks = intern_values(game_indices.tolist())
    game_count = len(unique_games)
    # For each game except the first: the fraction of all rounds that precede it.
    preceding_fractions = np.bincount(game_ranks).cumsum()[:-1] / round_count
    boundaries_by_games = _compute_split_boundaries(game_count)
    boundaries_by_rounds = [1 + np.abs(preceding_fractions - fraction).argmin() for fraction in (0.8, 0.9)]
    for boundaries in (boundaries_by_games, boundaries_by_rounds):
        split_indices = np.digitize(game_ranks, boundaries)
        held_out_fractions = np.bincount(split_indices, minlength=len(SPLITS))[1:] / round_count
        if ((held_out_fractions >= _MIN_HELD_OUT_FRACTION) & (held_out_fractions <= _MAX_HELD_OUT_FRACTION)).all():
            return split_indices
    raise InputError(
        f"{corpus_name} has {game_count} games, which cannot be split near 80/10/10 without dividing a game: "
        "add a split column, or remove the game column to split by rounds"
    )
