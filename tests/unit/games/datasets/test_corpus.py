"""`load_corpus` splits a table near 80/10/10 without dividing a game."""

import pandas as pd
import pytest

from refgame.games import InputError, load_corpus


def make_corpus_frame(game_sizes):
    game_ids = [f"g{index}" for index, size in enumerate(game_sizes) for _ in range(size)]
    return pd.DataFrame({"target": "red", "distractor1": "blue", "message": "red", "game": game_ids})


def test_interleaved_games_are_not_divided(colors, tmp_path):
    rows = "".join(f"g{index % 20},red,blue,rouge\n" for index in range(100))
    (tmp_path / "corpus.csv").write_text(f"game,target,distractor1,message\n{rows}")
    splits = load_corpus(colors, tmp_path / "corpus.csv").values()
    assert [len(set(rounds.source["game"])) for rounds in splits] == [16, 2, 2]
    assert sum(map(len, splits)) == 100


@pytest.mark.parametrize(
    ("game_sizes", "expected_split_sizes"), [([2] * 12 + [72, 12, 12], [96, 12, 12]), ([10] * 7, [50, 10, 10])]
)
def test_split_sizes_are_near_80_10_10(colors, game_sizes, expected_split_sizes):
    splits = load_corpus(colors, make_corpus_frame(game_sizes)).values()
    assert [len(rounds) for rounds in splits] == expected_split_sizes


@pytest.mark.parametrize("game_sizes", [[5, 145, 150], [50] * 3])
def test_corpus_that_cannot_be_split_near_80_10_10_is_rejected(colors, game_sizes):
    with pytest.raises(InputError, match="80/10/10.*split column"):
        load_corpus(colors, make_corpus_frame(game_sizes))
