"""Conversion of played rounds to episode records, the lines of `episodes.jsonl`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from refgame.utils.json_lines import iter_records

from .base import Game
from .rounds import NO_CHOICE, Outcome, Rounds, gather_rows

Record = dict[str, Any]


def build_round_columns(game: Game, rounds: Rounds) -> dict[str, Any]:
    """Return the record fields that are known before `rounds` are played, each as a `[round]` column."""
    condition_names = np.array(rounds.conditions, object)[rounds.condition.cpu().numpy()].tolist()
    columns = {
        "context": game.names(rounds.context),
        "target": rounds.target.cpu().numpy(),
        "condition": condition_names,
    }
    if rounds.context.prior is not None:
        columns["prior"] = rounds.context.prior.tolist()
    return {**columns, **game.get_record_columns(rounds)}


def build_outcome_columns(game: Game, outcome: Outcome, texts: Sequence[str]) -> dict[str, Any]:
    """Return all record fields of `outcome`, each as a `[round]` column. `texts` are the texts of its messages."""
    round_columns = build_round_columns(game, outcome.rounds)
    choices = outcome.choice.cpu().numpy()
    if NO_CHOICE in choices:
        choices = np.where(choices == NO_CHOICE, np.array(None), choices).tolist()
    return {
        "context": round_columns.pop("context"),
        "target": round_columns.pop("target"),
        "choice": choices,
        "message": texts,
        "probabilities": to_rounded_probabilities(outcome.log_probs),
        "target_log_probability": _round_log_probs(gather_rows(outcome.log_probs, outcome.rounds.target)),
        **round_columns,
    }


def iter_outcome_records(game: Game, outcome: Outcome, texts: Sequence[str]) -> Iterator[Record]:
    """Yield a record for each round of `outcome`. `texts` are the texts of its messages."""
    return iter_records(build_outcome_columns(game, outcome, texts))


def _round_log_probs(log_probs: Tensor) -> list[float | None]:
    """Return `log_probs [round]` with six decimals. JSON has no infinity, so a probability of 0 becomes None."""
    rounded = log_probs.double().round(decimals=6) + 0.0  # the sum turns -0.0 into 0.0
    return [None if value == -math.inf else value for value in rounded.tolist()]


def to_rounded_probabilities(log_probs: Tensor) -> np.ndarray:
    """Convert `log_probs` to probabilities with six decimals, in the same shape."""
    return log_probs.double().exp().round(decimals=6).cpu().numpy()
