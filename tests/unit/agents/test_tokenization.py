"""A user's network receives messages as tokens of its vocabulary."""

import math

import pytest
from fakes import ChannelSpeaker
from helpers import make_dice

from refgame.agents.base import call_score
from refgame.agents.tokenization import encode_messages
from refgame.app.notebook import ask_listener
from refgame.games import Vocabulary

PRIMARY_COLORS = ["#ff0000", "#00ff00", "#0000ff"]


@pytest.mark.parametrize(
    ("listener", "settings", "min_probability"),
    [
        ("l1@fakes.ChannelSpeaker", {}, 0.99),
        ("l3@fakes.ChannelSpeaker", {"rsa": {"alternatives": ["red", "green", "blue"]}}, 0.95),
        ("fakes.ChannelListener", {}, 0.99),
    ],
)
@pytest.mark.parametrize("message", ["blue", "The BLUE one"])
def test_network_receives_tokens_of_its_vocabulary(listener, settings, min_probability, message):
    response = ask_listener("colors", listener, PRIMARY_COLORS, message, **settings)
    assert response.probabilities[2] > min_probability


@pytest.mark.parametrize("listener", ["l1@fakes.ChannelSpeaker", "fakes.ChannelListener"])
def test_message_of_unknown_words_gives_uniform_probabilities(listener):
    assert ask_listener("colors", listener, PRIMARY_COLORS, "mauve").probabilities == pytest.approx([1 / 3] * 3)


def test_unknown_word_is_penalized_per_byte(colors):
    rounds = colors.deal(make_dice(1))
    messages = colors.read(["blue", "so blue", "so"]).rearrange_batch("m 1 -> 1 m")
    [[known, mixed, unknown]] = call_score(ChannelSpeaker(), rounds.context, rounds.target, messages).tolist()
    penalty = 3 * math.log(257)  # two bytes and an end symbol
    assert mixed == pytest.approx(known - penalty)
    assert unknown == pytest.approx(-penalty)


@pytest.mark.parametrize(
    ("vocabulary", "text", "expected_tokens"),
    [
        (Vocabulary(["red", "<unk>"]), "very red", [2, 1]),
        (Vocabulary(["dark", "blue", "Dark Blue"]), "dark blue dark", [3, 1]),
        (Vocabulary(["te", "al", "t", " blue"], separator=""), "Teal blue", [1, 2, 4]),
        (Vocabulary(["red"]), "", [0]),
    ],
)
def test_encoding_selects_the_longest_match(colors, vocabulary, text, expected_tokens):
    messages = encode_messages(colors.read([text]), vocabulary).messages
    assert messages.tokens.flatten().tolist() == expected_tokens
    assert messages.texts() == [text]
