"""Validation of the values that a user's network returns."""

import math

import pytest
import torch

from refgame.agents import Listener, Speaker, load_speaker, pragmatic
from refgame.experiments import play
from refgame.games import InputError, Messages, Vocabulary


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        pytest.param(torch.exp, "above 0", id="probabilities"),
        pytest.param(lambda log_probs: log_probs + 3, "above 0", id="positive"),
        pytest.param(lambda log_probs: log_probs - 3, "sum to 1", id="unnormalized"),
        pytest.param(lambda log_probs: log_probs * math.nan, "NaN", id="nan"),
        pytest.param(lambda log_probs: log_probs[:, 0], r"\[round, message, candidate\]", id="missing-axis"),
        pytest.param(lambda log_probs: log_probs.mT, r"\[round, message, candidate\]", id="transposed"),
        pytest.param(lambda log_probs: log_probs.numpy(), "ndarray", id="ndarray"),
    ],
)
@pytest.mark.parametrize("depth", [0, 2])
def test_invalid_listener_output_names_the_method(colors, corrupt, expected_message, depth):
    class InvalidListener(Listener):
        def listen(self, context, messages, dice):
            return corrupt(torch.zeros(*messages.tokens.shape[:2], context.size).log_softmax(-1))

    listener = pragmatic(InvalidListener(), depth, load_speaker("s0", colors), 12)
    with pytest.raises(InputError, match=rf"^InvalidListener\.listen.*{expected_message}"):
        play(colors, "s0", listener, episodes=5, judges=False)


@pytest.mark.parametrize(
    "tokens",
    [
        pytest.param([[1]], id="missing-axis"),
        pytest.param([[[7]]], id="outside-vocabulary"),
        pytest.param([[[0, 1]]], id="word-after-padding"),
        pytest.param([[[1.0]]], id="float"),
    ],
)
def test_invalid_speaker_output_names_the_method(colors, tokens):
    class InvalidSpeaker(Speaker):
        def speak(self, context, target, decoding, dice):
            return Messages(torch.tensor(tokens), Vocabulary(["red"]))

    with pytest.raises(InputError, match=r"^InvalidSpeaker\.speak"):
        play(colors, InvalidSpeaker(), "l0", episodes=1, judges=False)
