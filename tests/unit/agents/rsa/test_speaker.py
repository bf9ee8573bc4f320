"""The pragmatic speaker."""

import pytest
import torch
from fakes import LexiconProposer, TruthValueListener
from helpers import make_dice, run_speaker

from refgame.agents import RSA, Decoding, load_listener, load_speaker, pragmatic
from refgame.games import Context

# Frank & Goodman (2012): a blue square, a blue circle and a green square.
PROPOSER = LexiconProposer(["blue", "green", "square", "circle"])
CONTEXT = Context(torch.tensor([[[1.0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0]]]))


@pytest.fixture
def s1():
    return pragmatic(TruthValueListener(), 1, PROPOSER, 1, RSA(alpha=1))


@pytest.mark.parametrize(
    ("target", "expected"), [(0, [1 / 2, 0, 1 / 2, 0]), (1, [1 / 3, 0, 0, 2 / 3]), (2, [0, 2 / 3, 1 / 3, 0])]
)
def test_probabilities_match_frank_and_goodman(s1, target, expected):
    log_probs = s1.score_alternatives(CONTEXT, torch.tensor([target]), make_dice(1))[1]
    assert log_probs[0].exp().tolist() == pytest.approx(expected, abs=1e-6)


def test_sample_frequencies_match_the_probabilities(s1):
    texts = s1.speak(CONTEXT, torch.tensor([1]), Decoding(1, sample=True, count=6000), make_dice(1)).texts()
    assert set(texts) == {"blue", "circle"}
    assert texts.count("circle") / 6000 == pytest.approx(2 / 3, abs=0.02)


def test_unset_settings_take_the_games_defaults_in_every_constructor(images):
    s0 = load_speaker("s0", images)
    l0 = load_listener("l0", images)
    rounds = images.deal(make_dice(100))

    def sample_texts(speaker):
        return run_speaker(images, speaker, rounds, make_dice(100), sample=True).texts()

    expected = sample_texts(load_speaker("s1", images))
    assert sample_texts(pragmatic(l0, 1, s0, 1)) == expected
    assert sample_texts(load_speaker("s1", images, RSA(cost=0.0))) == expected
    assert sample_texts(pragmatic(l0, 1, s0, 1, RSA(alpha=30))) == expected  # the image game's default
    assert sample_texts(pragmatic(l0, 1, s0, 1, RSA(alpha=0.544))) != expected  # the colour game's default
