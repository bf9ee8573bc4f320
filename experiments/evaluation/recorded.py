"""Loads and subsamples the recorded rounds that a task replays."""

import numpy as np
import torch

from refgame.games import Game, InputError, Rounds, load_corpus, read_rounds
from refgame.games.repeated import find_pair_start_indices, is_repeated

from .settings import AgentAssignmentSettings


def load_recorded_rounds(game: Game, settings: AgentAssignmentSettings) -> Rounds:
    """Return the rounds of `settings.rounds`, or if that is None, of the corpus's `settings.split`."""
    options = {"keep_excluded": settings.keep_excluded, "each_listener": settings.is_choice_replay}
    if settings.rounds is None:
        rounds = load_corpus(game, settings.corpus, **options)[settings.split or "dev"]
    elif isinstance(settings.rounds, Rounds):
        rounds = settings.rounds
    else:
        rounds = read_rounds(game, settings.rounds, **options)
    if not len(rounds):
        raise InputError("there are no rounds to play")
    return rounds


def subsample_episodes(rounds: Rounds, episode_count: int, seed: int) -> tuple[Rounds, list[str]]:
    """Return `episode_count` random episodes of `rounds` in their original order, and a note for the results.

    A repeated game is one episode. The sample is random because the first rows of a corpus come from few participants.
    """
    if is_repeated(rounds):
        start_indices = find_pair_start_indices(rounds)
        unit = "games"
    else:
        start_indices = np.arange(len(rounds))
        unit = "rounds"
    available_count = len(start_indices)
    if episode_count > available_count:
        raise InputError(f"episodes={episode_count} is more than the {available_count:,} {unit} of this corpus split")
    episode_indices = np.searchsorted(start_indices, np.arange(len(rounds)), side="right") - 1  # [round]
    sampled_episodes = np.random.default_rng(seed).choice(available_count, episode_count, replace=False)
    rows = np.flatnonzero(np.isin(episode_indices, sampled_episodes))
    note = f"These are {episode_count:,} of the {available_count:,} {unit}, drawn at random."
    return rounds[torch.from_numpy(rows)], [note]
