"""Negation in literal semantics."""

import math

import pytest
from helpers import TEST_DATA_DIRECTORY

from refgame.app.notebook import ask_listener
from refgame.experiments import fit, play

CANDIDATES = ["glasses", "hat glasses", "red hat beard", "beard"]
NEGATION_TABLE = TEST_DATA_DIRECTORY / "negation.csv"


@pytest.mark.parametrize(
    ("message", "expected_indices"),
    [
        ("no hat", [0, 3]),
        ("Not the hat!", [0, 3]),
        ("without a hat", [0, 3]),
        ("he isn't wearing a hat", [0, 3]),
        ("not the one with the hat", [0, 3]),
        ("glasses, no hat", [0]),
        ("no hat but glasses", [0]),
        ("no hat with glasses", [0]),
        ("no hat no glasses", [3]),
        ("no hat or beard", [0]),
        ("neither hat nor beard", [0]),
        ("no red hat", [0, 1, 3]),
        ("not the one without a hat", [1, 2]),
        ("no, the hat", [1, 2]),
        ("no scarf", [0, 1, 2, 3]),
    ],
)
def test_literal_listener_applies_negation(message, expected_indices):
    probabilities = ask_listener("objects", "l0", CANDIDATES, message).probabilities
    assert [index for index, probability in enumerate(probabilities) if probability] == expected_indices


@pytest.mark.parametrize(("message", "expected_choice"), [("hat", 1), ("no hat", 0)])
def test_candidate_can_contain_a_negation(message, expected_choice):
    response = ask_listener("objects", "l0", ["no hat, glasses", "hat, glasses"], message)
    assert response.probabilities[expected_choice] == 1


def test_no_alone_is_an_ordinary_word():
    assert ask_listener("objects", "l0", ["yes", "no"], "no").probabilities == [0, 1]


@pytest.mark.parametrize("listener", ["l0", "l1", "l2"])
def test_negated_messages_are_understood_and_fitted(listener):
    assert play("objects", "human", listener, rounds=NEGATION_TABLE)["success"] == 1
    assert fit("objects", listener=listener, rounds=NEGATION_TABLE)["log_likelihood"] == pytest.approx(0)


def test_negated_alternative_is_distinct_from_its_word():
    rsa = {"alternatives": ["hat", "no hat", "glasses"], "alpha": 1, "cost": 0}
    results = fit("objects", "s1", rounds=NEGATION_TABLE, rsa=rsa)
    assert results["lapses"] == 0
    # In each of the 3 rounds the only other true alternative is "glasses", for which L0 gives the target 1/2.
    assert results["log_likelihood"] == pytest.approx(3 * math.log(1 / (1 + 1 / 2)))
