"""The colour game's arms of `task=compare`."""

from refgame.experiments.papers.arms import subsample_games


def test_subsamples_are_nested_sets_of_games(corpus):
    small_game_ids = set(subsample_games(corpus["train"], 0.05, 0).source["game"])
    large_game_ids = set(subsample_games(corpus["train"], 0.25, 0).source["game"])
    assert len(small_game_ids) == 16
    assert len(large_game_ids) == 79
    assert small_game_ids < large_game_ids
