"""The adaptive speaker preserves the scope of a negation when it joins and shortens messages."""

import pytest

from refgame.agents import AdaptiveSpeaker, load_speaker
from refgame.experiments import play
from refgame.games import load_game


@pytest.fixture
def speaker():
    game = load_game("objects")
    return load_speaker(AdaptiveSpeaker(load_speaker("s0", game)), game)


@pytest.mark.parametrize("listener", ["fakes.NegationAgent", "l0", "adaptive"])
def test_negated_messages_succeed_in_every_repetition(listener):
    results = play("fakes.AccessoryGame", "adaptive@fakes.NegationAgent", listener, repetitions=4, episodes=20)
    assert list(results["by_repetition"].values()) == [1, 1, 1, 1]


def test_joining_moves_no_word_into_the_scope_of_a_negation(speaker):
    assert speaker._join_descriptions("not hat", "beard") == "beard not hat"


def test_shortening_moves_no_word_into_the_scope_of_a_negation(speaker):
    assert speaker._shorten_message("no hat, glasses big", ["beard, big"]) == "glasses no hat"
