"""Exact RSA in the object game: Frank & Goodman's predictions, fixed alternatives and priors."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import load_episodes

from refgame.agents import RSA
from refgame.app.notebook import ask_listener, ask_speaker, play_episodes
from refgame.games import InputError

OBJECTS = ["blue square", "blue circle", "green square"]
FACES = ["plain", "glasses", "hat glasses"]


def get_face_probabilities(listener, message="glasses", **settings):
    return ask_listener("objects", listener, FACES, message, **settings).probabilities


def play_one_round(candidates, message, listener, **settings):
    """Return the episode of a table with one round, whose target is the first of `candidates`."""
    frame = pd.DataFrame([[*candidates, message]], columns=["target", "distractor1", "distractor2", "message"])
    [episode] = play_episodes("objects", "human", listener, rounds=frame, **settings).to_dict("records")
    return episode


@pytest.mark.parametrize(
    ("message", "listener", "settings", "expected"),
    [
        ("blue", "l2", {}, [0.6, 0.4, 0]),
        ("Square", "l2", {}, [0.6, 0, 0.4]),
        ("the blue one.", "l2", {}, [0.6, 0.4, 0]),
        ("blue", "l2", {"rsa": {"alpha": 2}}, [5 / 7, 2 / 7, 0]),
        ("blue", "l0", {}, [0.5, 0.5, 0]),
        ("blue", "l4", {}, [7 / 11, 4 / 11, 0]),
        ("blue", "l2", {"max_words": 2}, [5 / 9, 4 / 9, 0]),  # S1(blue) is 1/4 for the square and 1/5 for the circle
    ],
)
def test_listener_matches_frank_and_goodmans_model(message, listener, settings, expected):
    episode = play_one_round(OBJECTS, message, listener, **settings)
    actual = [episode["probabilities"][episode["context"].index(name)] for name in OBJECTS]
    assert actual == pytest.approx(expected, abs=1e-6)


def test_objects_in_a_table_may_have_any_words():
    episode = play_one_round(["face glasses", "face hat glasses", "face"], "glasses", "l2")
    assert episode["choice"] == episode["target"]
    assert sorted(episode["probabilities"]) == pytest.approx([0, 5 / 16, 11 / 16])


def test_ask_speaker_ranks_the_alternatives():
    response = ask_speaker("objects", "s1", OBJECTS, target=1, rsa={"alpha": 1})
    assert response.message == "circle"
    assert list(response.alternatives) == ["circle", "blue"]
    assert response.alternatives == pytest.approx({"circle": 2 / 3, "blue": 1 / 3})


@pytest.mark.parametrize(
    ("alternatives", "expected"), [(["hat", "glasses"], [0, 3 / 4, 1 / 4]), (["glasses"], [0, 1 / 2, 1 / 2])]
)
def test_alternatives_determine_the_implicature(alternatives, expected):
    assert get_face_probabilities("l2", rsa={"alternatives": alternatives}) == pytest.approx(expected)


@pytest.mark.parametrize("listener", ["l2", "l3", "l4"])
@pytest.mark.parametrize("extra_alternative", ["mustache", "red glasses", "plain hat", "hat"])
def test_false_or_duplicate_alternative_has_no_effect(listener, extra_alternative):
    expected = get_face_probabilities(listener, rsa={"alternatives": ["hat", "glasses"]})
    actual = get_face_probabilities(listener, rsa={"alternatives": ["hat", "glasses", extra_alternative]})
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("listener", ["l2", "l3", "l4"])
def test_message_matches_an_alternative_despite_an_article(listener):
    rsa = {"alternatives": ["hat", "glasses"]}
    expected = get_face_probabilities(listener, "glasses", rsa=rsa)
    assert get_face_probabilities(listener, "the glasses", rsa=rsa) == pytest.approx(expected)


@pytest.mark.parametrize(
    "alternatives",
    [["the hat", "the glasses"], ["Hat", "hat", "glasses"], {"has hat", "has glasses", "has mustache"}],
)
def test_alternative_matches_the_message_despite_its_wording(alternatives):
    assert get_face_probabilities("l2", rsa={"alternatives": alternatives}) == pytest.approx([0, 3 / 4, 1 / 4])


def test_note_names_an_alternative_that_is_true_of_no_candidate():
    response = ask_listener("objects", "l2", FACES, "glasses", rsa={"alternatives": ["hats", "glasses"]})
    assert "'hats'" in response.notes[0]


def test_note_names_an_out_of_vocabulary_alternative():
    response = ask_speaker("colors", "s1", ["#4040bf", "#40bf40"], rsa={"alternatives": np.array(["xyzzy", "blue"])})
    assert "'xyzzy'" in response.notes[0]
    assert "blue" not in response.notes[0]


@pytest.mark.slow
def test_neural_speaker_sends_only_the_given_alternatives(cli):
    run_directory = cli("speaker=s1", "rsa.alternatives=[red,Green,dark blue]", "episodes=60", "judges=false")
    assert {episode["message"] for episode in load_episodes(run_directory)} == {"red", "Green", "dark blue"}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("rsa.alternatives=[red,green] rsa.samples=4", "rsa.samples .*no effect"),
        ("speaker=s0 listener=l2 rsa.fluency=0.1", "rsa.fluency .*no effect"),
    ],
)
def test_unused_rsa_setting_is_rejected(cli, arguments, expected_message):
    assert re.search(expected_message, cli.capture_error(*arguments.split()))


def test_alternatives_must_be_a_list():
    with pytest.raises(InputError, match="rsa.alternatives .*list"):
        RSA(alternatives="hat")


@pytest.mark.parametrize("listener", ["l1", "l2", "l4"])
def test_prior_applies_once_at_the_outermost_listener(listener):
    prior = np.array([0.2, 0.1, 0.7])
    expected = prior * get_face_probabilities(listener)
    assert get_face_probabilities(listener, prior=100 * prior) == pytest.approx(expected / expected.sum())


def test_listener_falls_back_to_the_prior_if_it_excludes_every_match():
    assert get_face_probabilities("l2", "hat", prior=[1, 3, 0]) == pytest.approx([1 / 4, 3 / 4, 0])


def test_literal_listener_ignores_the_prior_with_a_note():
    response = ask_listener("objects", "l0", FACES, "glasses", np.array([0.2, 0.1, 0.7]))
    assert response.probabilities == [0, 0.5, 0.5]
    assert re.search("l0 .*prior", response.notes[0])


@pytest.mark.parametrize("listener", ["best", "le"])
def test_blended_listener_ignores_the_prior(listener):
    candidates = ["#4080bf", "#40a0bf", "#4060bf"]
    expected = ask_listener("colors", listener, candidates, "blue").probabilities
    assert ask_listener("colors", listener, candidates, "blue", np.array([0.2, 0.1, 0.7])).probabilities == expected


def test_prior_columns_survive_shuffling_and_replay(cli):
    header = "target;distractor1;distractor2;message;Prior Target;prior_distractor1;prior_distractor2\n"
    rows = "glasses;hat glasses;plain;glasses;0,1;0,9;0%\nglasses;hat glasses;;glasses;1;1;\n"
    Path("faces.csv").write_text(header + rows * 10)
    arguments = ["game=objects", "speaker=human", "listener=l2"]
    original_directory = cli(*arguments, "rounds=faces.csv")
    replay_directory = cli(*arguments, f"rounds={original_directory}/episodes.jsonl", "seed=1")

    for run_directory in (original_directory, replay_directory):
        target_probabilities = [episode["probabilities"][episode["target"]] for episode in load_episodes(run_directory)]
        assert target_probabilities == pytest.approx([1 / 4, 3 / 4] * 10, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [("attributes=[2,2] split=test", "0 test objects"), ("attributes=[1000,1000,2]", "attributes=.*1,000,000")],
)
def test_invalid_attribute_counts_are_rejected(cli, arguments, expected_message):
    assert re.search(expected_message, cli.capture_error("game=objects", *arguments.split()))
