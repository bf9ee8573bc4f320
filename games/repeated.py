"""Repeated reference games: the same pair plays consecutive rounds, with feedback on the target after each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refgame.utils.errors import InputError

from .base import Game
from .rng import Dice
from .rounds import NO_CHOICE, Context, Outcome, Rounds, Turn, gather_rows


def make_empty_history(pair_count: int) -> np.ndarray:
    """Return a `Context.history` for `pair_count` pairs that have played no rounds."""
    return np.fromiter([()] * pair_count, object)


def build_history_from_records(records: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Return a `Context.history` for one pair that has played the episodes `records`."""
    turns = []
    for record in records:
        names = record["context"]
        turns.append(Turn(record["message"], names[record["target"]], names[record["choice"]]))
    return np.fromiter([tuple(turns)], object)


def get_names_and_histories(game: Game, context: Context) -> list[tuple[list[str], tuple[Turn, ...]]]:
    """Return the candidate names and the pair's previous turns for each round of `context`."""
    histories = [()] * len(context) if context.history is None else context.history
    return list(zip(game.names(context), histories, strict=True))


def build_turn_rounds(game: Game, base_rounds: Rounds, dice: Dice, turn_indices: Tensor) -> tuple[Rounds, Dice]:
    """Return the round that each pair plays at `turn_indices [pair]`, and the random streams of those rounds.

    `base_rounds` holds each pair's candidates, and `dice` each pair's stream. Every candidate is the target once per
    repetition, in a random order, and the candidates are shuffled before every round.
    """
    if base_rounds.sizes is not None or base_rounds.context.size != game.context_size:
        raise InputError(
            f"repetitions requires the same number of candidates in every round (context_size={game.context_size})"
        )
    turn_indices = turn_indices.to(dice.keys.device)
    context_size = game.context_size
    repetition_dice = dice.fork("repetition").select_substream(turn_indices // context_size)
    target_order = repetition_dice.sample_permutation(context_size)  # [pair, candidate]
    rounds = replace(base_rounds, target=gather_rows(target_order, turn_indices % context_size))

    # The condition depends on which candidate is the target.
    conditions = (*game.conditions, "other")
    condition_names = game.classify_contexts(rounds.get_target_first_context().to("cpu"))
    condition_indices = rounds.condition.new_tensor([conditions.index(name) for name in condition_names])
    rounds = replace(rounds, condition=condition_indices, conditions=conditions)

    turn_dice = dice.fork("turn").select_substream(turn_indices)
    return rounds.shuffle_candidates(turn_dice.fork("order")), turn_dice


def append_turn(game: Game, history: np.ndarray, outcome: Outcome, texts: Sequence[str]) -> np.ndarray:
    """Return a copy of `history [pair]` with each pair's round of `outcome` appended.

    `texts` are the messages as the owner of the history saw them: as sent for a speaker, as received for a listener.
    """
    names_by_round = game.names(outcome.rounds.context)
    rows = zip(history, texts, names_by_round, outcome.rounds.target.tolist(), outcome.choice.tolist(), strict=True)
    extended_histories = []
    for previous_turns, text, names, target, choice in rows:
        choice_name = "" if choice == NO_CHOICE else names[choice]
        extended_histories.append((*previous_turns, Turn(text, names[target], choice_name)))
    return np.fromiter(extended_histories, object)


def get_previous_target_mask(game: Game, context: Context, turn_counts: np.ndarray) -> Tensor:
    """Return a `[round, candidate]` mask of the targets of the last `turn_counts [round]` turns of each history."""
    mask_rows = []
    for (names, turns), turn_count in zip(get_names_and_histories(game, context), turn_counts, strict=True):
        previous_targets = {turn.target for turn in turns[len(turns) - turn_count :]}
        mask_rows.append([name in previous_targets for name in names])
    return torch.tensor(mask_rows, device=context.device)


def is_repeated(rounds: Rounds | None) -> bool:
    """Return whether `rounds` were read from a table of repeated games, which has a `repetition` column."""
    return rounds is not None and "repetition" in rounds.source


def find_pair_start_indices(rounds: Rounds) -> np.ndarray:
    """Return the index of each pair's first round in the recorded `rounds`, which `read_rounds` has sorted by pair."""
    game_ids = rounds.source["game"]
    pair_keys = zip(game_ids, rounds.source.get("pairing", game_ids), strict=True)
    is_new_pair = [previous_key != key for previous_key, key in pairwise(pair_keys)]
    return np.flatnonzero([True, *is_new_pair])
