"""`Dice` samples uniformly, and gives each episode an independent stream."""

import pytest
import torch
from helpers import make_dice

from refgame.games import Dice


def test_uniform_samples_fill_every_bin_equally():
    samples = make_dice(50_000).uniform(2)[:, 0]
    assert (samples.histc(10, 0, 1) - 5000).abs().max() < 300


def test_columns_forks_episodes_and_seeds_are_uncorrelated():
    dice = make_dice(50_000)
    first_column, second_column = dice.uniform(2).T
    forked_samples = dice.fork("other").uniform()
    previous_episode_samples = first_column.roll(1)
    next_seed_samples = make_dice(50_000, seed=1).uniform()

    samples = torch.stack([first_column, second_column, forked_samples, previous_episode_samples, next_seed_samples])
    assert (torch.corrcoef(samples) - torch.eye(5)).abs().max() < 0.02


def test_distinct_integers_are_uniform_over_all_permutations():
    samples = make_dice(30_000).sample_distinct_integers(5, 3)
    _, counts = samples.unique(dim=0, return_counts=True)
    assert len(counts) == 5 * 4 * 3
    assert counts.min() > 420
    assert (samples.sort().values.diff() > 0).all()


@pytest.mark.parametrize("game_fixture", ["colors", "images"])
def test_sampled_round_is_independent_of_its_batch(game_fixture, request):
    game = request.getfixturevalue(game_fixture)
    all_rounds = game.deal(make_dice(500))
    last_rounds = game.deal(Dice.for_episodes(0, range(490, 500)))
    assert torch.equal(all_rounds.context.features[490:], last_rounds.context.features)
    assert torch.equal(all_rounds.target[490:], last_rounds.target)
