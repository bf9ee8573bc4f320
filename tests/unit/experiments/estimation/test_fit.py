"""`fit` on small tables whose maximum likelihood estimates are known, and the inputs that it rejects."""

import math

import numpy as np
import pandas as pd
import pytest

from refgame.agents import RSA, PragmaticSpeaker, load_listener, load_speaker
from refgame.experiments import fit
from refgame.games import InputError, load_game


def make_speaker_frame(messages, **columns):
    """Return a round for each of `messages`. S1's odds of "circle" against "blue" are 2 ** alpha in each."""
    candidates = {"target": "blue circle", "distractor1": "blue square", "distractor2": "green square"}
    return pd.DataFrame({**candidates, "message": messages, **columns})


def test_base_listener_is_not_called_again_for_each_parameter_value():
    class CountingListener:
        call_count = 0

        def listen(self, candidates, message):
            CountingListener.call_count += 1
            return [0.1 + (message in candidate) for candidate in candidates]

    game = load_game("objects")
    listener = load_listener(CountingListener(), game)
    speaker = PragmaticSpeaker(listener, load_speaker("s0", game), 1, RSA(alternatives=["hat", "glasses"]))
    frame = pd.DataFrame({"target": "hat glasses", "distractor1": "glasses", "message": ["hat"] * 8 + ["glasses"] * 2})

    results = fit(game, speaker, rounds=frame)
    # The odds of "hat" are 4 = ((11 / 12) / (1 / 2)) ** alpha.
    assert results["fitted"]["alpha"] == pytest.approx(math.log(4) / math.log(11 / 6), abs=1e-3)
    assert CountingListener.call_count <= 4


def test_game_clusters_widen_the_interval_but_keep_the_estimate():
    messages = ["circle"] * 320 + ["blue"] * 80
    independent_results = fit("objects", rounds=make_speaker_frame(messages))
    clustered_results = fit("objects", rounds=make_speaker_frame(messages, game=np.arange(400) // 20))
    assert independent_results["fitted"] == pytest.approx({"alpha": 2}, abs=1e-3)
    assert clustered_results["fitted"] == independent_results["fitted"]
    assert np.ptp(clustered_results["fitted_ci95"]["alpha"]) > 4 * np.ptp(independent_results["fitted_ci95"]["alpha"])


def test_estimate_at_a_bound_has_no_interval():
    results = fit("objects", rounds=make_speaker_frame(["circle"] * 20))
    assert results["fitted_ci95"] == {"alpha": None}
    assert "limit alpha=1000" in results["notes"][0]


def test_unidentifiable_parameters_have_no_intervals():
    frame = make_speaker_frame(["blue circle"] * 8 + ["blue"] * 2)
    results = fit("objects", rounds=frame, rsa={"alternatives": ["blue", "blue circle"]})
    assert results["fitted_ci95"] == {"alpha": None, "cost": None}


def test_impossible_message_is_a_lapse_that_does_not_change_the_estimate():
    results = fit("objects", rounds=make_speaker_frame(["circle"] * 8 + ["blue"] * 2 + ["green"]))
    assert results["fitted"]["alpha"] == pytest.approx(2, abs=1e-3)
    assert results["lapses"] == 1
    assert "round 11, whose message is 'green'" in results["notes"][0]
    assert math.isfinite(results["held_out_log_likelihood"])


def test_model_messages_in_a_study_are_excluded():
    rows = [("human", "l2", "circle")] * 8 + [("human", "l2", "blue")] * 2 + [("s1", "human", "circle")] * 10
    episodes = pd.DataFrame(rows, columns=["speaker", "listener", "message"])
    episodes = episodes.assign(context=[["blue circle", "blue square"]] * 20, target=0, choice=0, participant="")
    results = fit("objects", "s1", rounds=episodes)
    assert results["rounds"] == 10
    assert results["fitted"] == pytest.approx({"alpha": 2}, abs=1e-3)


def test_count_column_is_rejected():
    with pytest.raises(InputError, match="count column"):
        fit("objects", rounds=make_speaker_frame(["circle", "blue"], count=[80, 20]))


def test_unnormalized_score_is_rejected():
    class UnnormalizedSpeaker:
        def speak(self, candidates, target):
            return "blue"

        def score(self, candidates, target, message):
            return -0.1

    with pytest.raises(InputError, match="score .*181%"):  # 2 * exp(-0.1)
        fit("objects", UnnormalizedSpeaker(), rounds=make_speaker_frame(["circle", "blue"]))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("fit=[alpha,cost]", "cost has no effect"),
        ("fit=[alfa]", "did you mean alpha"),
        ("speaker=s0 fit=[alpha]", "s0 has no alpha"),
        ("speaker=s1 listener=l2", "one model"),
        ("speaker=human", "speaker=human leaves nothing to fit"),
        ("listener=l2", "fitted to choices"),
        ("decoding=sample", "decoding has no effect on task=fit"),
        ("rsa.alternatives=[green]", "probability 0"),
    ],
)
def test_invalid_fit_settings_are_rejected(cli, arguments, expected_message):
    make_speaker_frame(["circle", "blue"]).to_csv("rounds.csv", index=False)
    assert expected_message in cli.capture_error("task=fit", "game=objects", "rounds=rounds.csv", *arguments.split())
