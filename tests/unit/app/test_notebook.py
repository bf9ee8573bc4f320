"""The notebook functions: single queries, and episodes as data frames."""

import math
from pathlib import Path

import pytest
from helpers import load_episodes

from refgame.app.notebook import ask_listener, play_episodes, read_episodes
from refgame.games import InputError


@pytest.mark.parametrize(("key", "value"), [("decoding", "sample"), ("max_words", 1)])
def test_ask_listener_rejects_speaker_settings(key, value):
    with pytest.raises(InputError, match=f"{key} has no effect"):
        ask_listener("colors", "l0", ["red", "blue"], "red", **{key: value})


def test_ask_listener_enforces_alternative_limit():
    with pytest.raises(InputError, match="limit is 20,000"):
        ask_listener("colors", "l2", ["red", "blue"], "red", rsa={"samples": 20_000})


@pytest.mark.slow
@pytest.mark.data("colors")
def test_perplexity_can_be_recomputed_from_target_log_probabilities():
    episodes = play_episodes("colors", "human", "l0", split="test", judges=False)
    recomputed_perplexity = math.exp(-episodes["target_log_probability"].mean())
    assert recomputed_perplexity == pytest.approx(episodes.attrs["perplexity"], abs=1e-6)
    assert episodes.attrs["perplexity"] == pytest.approx(1.371, abs=0.001)


def test_null_target_log_probability_loads_as_negative_infinity(cli):
    Path("rounds.csv").write_text("target,distractor1,message\nhat,cap,cap\n")
    run_directory = cli("game=objects", "rounds=rounds.csv", "speaker=human", "listener=l0")
    [episode] = load_episodes(run_directory)
    assert episode["target_log_probability"] is None
    assert read_episodes(run_directory)["target_log_probability"].tolist() == [-math.inf]
