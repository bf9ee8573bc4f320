"""Tasks cluster rounds by game, and give duplicate rounds no weight in an interval."""

import numpy as np
import pandas as pd
import pytest
from helpers import TEST_DATA_DIRECTORY
from scipy import stats

from refgame.experiments import crossplay, fit, play
from refgame.experiments.metrics.success_counts import SuccessCounts

GAME_SIZE = 40


@pytest.fixture
def color_frame():
    """Thirty colour rounds with messages, and no game column."""
    return pd.read_csv(TEST_DATA_DIRECTORY / "one-game.csv").drop(columns="game")


def sample_success(game_count):
    """Return `[game, round]` outcomes, with each game's success rate sampled from Beta(8, 2)."""
    rng = np.random.default_rng(0)
    return rng.random((game_count, GAME_SIZE)) < rng.beta(8, 2, (game_count, 1))


def make_object_frame(success):
    """Return object-game rounds with distinct messages, and human choices that give `success [game, round]`."""
    return pd.DataFrame(
        {
            "target": "hat",
            "distractor1": "cap",
            "message": [f"hat {index}" for index in range(success.size)],
            "choice": np.where(success.flatten(), "target", "distractor1"),
            "game": np.arange(success.size) // GAME_SIZE,
        }
    )


def compute_interval_over_games(success):
    game_ids = np.arange(success.size)[:, None] // GAME_SIZE
    counts = SuccessCounts.from_outcomes(success.reshape(-1, 1), np.zeros(success.size, int), ("all",), game_ids)
    return counts.compute_success_rate(0)["ci95"]


def test_play_crossplay_and_fit_use_three_games_as_clusters():
    success = np.arange(GAME_SIZE) < np.array([[20], [32], [39]])
    frame = make_object_frame(success)

    results = play("objects", "human", "human", rounds=frame)
    assert results["interval_over"] == "games"
    assert results["ci95"] == compute_interval_over_games(success)

    results_by_listener = crossplay("objects", ["human"], ["human", "l0"], rounds=frame)["pairs"]["human"]
    expected_p_value = stats.ttest_rel([40, 40, 40], [20, 32, 39]).pvalue
    assert results_by_listener["l0"]["against_first_listener"]["p"] == pytest.approx(expected_p_value)

    assert fit("objects", listener="random", rounds=frame)["interval_over"] == "games"


def test_humans_who_answer_the_same_rounds_are_clusters_in_a_comparison_with_a_model():
    success = sample_success(game_count=8)
    frame = make_object_frame(success).assign(message=[f"hat {index % GAME_SIZE}" for index in range(success.size)])
    results_by_listener = crossplay("objects", ["human"], ["human", "l0"], rounds=frame)["pairs"]["human"]
    assert results_by_listener["human"]["ci95"] == compute_interval_over_games(success)
    expected_p_value = stats.ttest_1samp(success.sum(1), GAME_SIZE).pvalue
    assert results_by_listener["l0"]["against_first_listener"]["p"] == pytest.approx(expected_p_value)


@pytest.mark.parametrize("game_count", [1, 2])
def test_fewer_than_three_games_give_intervals_over_rounds_and_a_note(game_count):
    frame = make_object_frame(sample_success(game_count))
    for results in (play("objects", "human", "human", rounds=frame), fit("objects", listener="random", rounds=frame)):
        assert results["interval_over"] == "rounds"
        assert "describe those games alone" in " ".join(results["notes"])


def test_note_names_a_condition_with_fewer_than_three_games():
    frame = make_object_frame(sample_success(game_count=6))
    frame["condition"] = np.where(frame["game"] < 2, "pilot", "main")
    [note] = play("objects", "human", "human", rounds=frame)["notes"]
    assert note.endswith("describe those games alone: pilot.")


@pytest.mark.parametrize(
    ("game_ids", "has_game_ids"),
    [(["pilot"] * 30, True), (["a", "b"] * 15, True), ([""] * 30, False), (["NA"] * 29 + ["a"], False)],
)
def test_too_few_or_missing_game_ids_give_the_interval_of_no_game_column(colors, color_frame, game_ids, has_game_ids):
    results = crossplay(colors, ["human"], ["l0", "random"], rounds=color_frame.assign(game=game_ids), judges=False)
    results_without_ids = crossplay(colors, ["human"], ["l0", "random"], rounds=color_frame, judges=False)

    actual = results["pairs"]["human"]["random"]["against_first_listener"]
    expected = results_without_ids["pairs"]["human"]["random"]["against_first_listener"]
    assert actual["p"] < 0.01
    assert actual["ci95"] == pytest.approx(expected["ci95"], abs=0.04)
    assert (results["interval_over"] == "rounds") == has_game_ids
    assert ("fewer than 3 games" in " ".join(results["notes"])) == has_game_ids


@pytest.mark.parametrize("has_game_column", [False, True])
def test_duplicate_rounds_do_not_narrow_the_interval(colors, color_frame, has_game_column):
    color_frame.loc[::3, "message"] = "grey"  # so that some rounds fail
    copies = [color_frame.assign(game=index) if has_game_column else color_frame for index in range(40)]
    expected = play(colors, "human", "l0", rounds=color_frame, judges=False)
    actual = play(colors, "human", "l0", rounds=pd.concat(copies), judges=False)
    assert actual["episodes"] == 1200
    assert actual["ci95"] == pytest.approx(expected["ci95"], abs=0.01)


def test_different_humans_on_one_round_are_independent_but_a_judge_is_not(colors):
    frame = pd.DataFrame({"target": "red", "distractor1": "blue", "message": "red", "game": range(200)})
    frame["choice"] = ["target"] * 140 + ["distractor1"] * 60
    results = play(colors, "human", "human", rounds=frame)
    assert results["ci95"] == pytest.approx([0.63, 0.76], abs=0.015)
    assert results["judge_scores"]["quadratic"]["ci95"][0] < 0.25  # the interval of one observation


def test_sampled_repeated_games_are_clusters_if_there_are_three(colors):
    two_game_results = play(colors, "s0", "l0", repetitions=1, episodes=2, judges=False)
    assert "fewer than 3 games" in " ".join(two_game_results["notes"])
    assert play(colors, "s0", "l0", repetitions=1, episodes=9, judges=False)["interval_over"] == "games"


def test_sampled_repeated_image_games_are_clustered_by_concept(images):
    assert play(images, "s0", "l0", repetitions=1, episodes=50, judges=False)["interval_over"] == "concepts"
