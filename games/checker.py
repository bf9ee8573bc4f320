"""Checks that a game implementation is valid."""

from typing import Any

import torch

from refgame.utils.errors import InputError

from .adapter import GameAdapter
from .base import Game
from .registry import load_game
from .rng import Dice
from .rounds import Rounds, gather_rows


def check_game(game: Any, rounds: int = 200, **settings: Any) -> None:
    """Sample rounds of `game`, and raise an `InputError` that describes the first defect found.

    Args:
        game: anything that `load_game` accepts.
        rounds: the number of rounds to check.
        settings: passed to `load_game`.

    >>> class Twins:
    ...     def deal(self, rng):
    ...         return ["cat", "cat"]
    >>> check_game(Twins)
    Traceback (most recent call last):
    refgame.utils.errors.InputError: Twins deals the target 'cat' as a distractor too, so no message can single it out
    """
    game = load_game(game, **settings)
    sampled_rounds = check_determinism(game, rounds)
    for _, same_size_rounds in sampled_rounds.even_parts():
        names = game.names(same_size_rounds.get_target_first_context())
        _check_targets_are_unique(game, names)
        _check_names_round_trip(game, names)
        for name in names[0]:
            game.picture(name)  # raises if the image is invalid
        _check_features(game, same_size_rounds)


def check_determinism(game: Game, round_count: int) -> Rounds:
    """Return `round_count` sampled rounds of `game`, after checking that sampling in reverse order reproduces them.

    Seeding, parallel workers and `resume=true` all require that a round depends only on its random stream.
    """
    dice = Dice.for_episodes(0, range(round_count))
    reversed_indices = torch.arange(round_count).flip(0)
    rounds = game.deal(dice)
    if isinstance(game, GameAdapter):
        game.feature_cache.clear()
    resampled_rounds = game.deal(dice[reversed_indices])[reversed_indices]
    if game.names(rounds.context) != game.names(resampled_rounds.context):
        raise InputError(
            f"{game.name}.deal returns different rounds for the same seed: sample only from rng, and keep no state"
        )
    if not torch.equal(rounds.context.features, resampled_rounds.context.features):
        raise InputError(f"{game.name} returns different features for the same candidate on different calls")
    return rounds


def _check_targets_are_unique(game: Game, names: list[list[str]]) -> None:
    """Check that no round of `names [round][candidate]` repeats its target, which comes first."""
    for target, *distractors in names:
        if target in distractors:
            raise InputError(
                f"{game.name} deals the target {target!r} as a distractor too, so no message can single it out"
            )


def _check_names_round_trip(game: Game, names: list[list[str]]) -> None:
    """Check that parsing `names [round][candidate]` gives candidates with the same names."""
    candidates = [[game.parse_candidate(name, None) for name in row] for row in names]
    if game.names(game.make_context(candidates)) != names:
        raise InputError(
            f"{game.name}.parse_candidate does not round-trip the candidate names, so episodes could not be replayed"
        )


def _check_features(game: Game, rounds: Rounds) -> None:
    """Check that the features distinguish the target from all distractors in at least one of `rounds`."""
    features = rounds.context.features  # [round, candidate, feature]
    target_features = gather_rows(features, rounds.target)[:, None]  # [round, 1, feature]
    is_ambiguous = (features == target_features).all(-1).sum(-1) > 1  # [round]
    if features.shape[-1] and len(rounds) > 1 and is_ambiguous.all():
        raise InputError(f"{game.name} always gives a distractor the target's features, so no network could learn")
