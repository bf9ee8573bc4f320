"""The plain PyTorch baselines of the benchmarks compute the same results as refgame."""

import io
import json

import numpy as np
import pytest
import torch
from helpers import make_dice

from benchmarks import baselines, language_models
from refgame.agents import Decoding, load_listener, load_speaker


@pytest.fixture(scope="module")
def s0(colors):
    return load_speaker("s0", colors)


@pytest.fixture(scope="module")
def l0(colors):
    return load_listener("l0", colors)


@pytest.fixture(scope="module")
def rounds(colors):
    return colors.deal(make_dice(30))


@pytest.fixture(scope="module")
def messages(s0, rounds):
    return s0.speak(rounds.context, rounds.target, Decoding(12), make_dice(30))


def test_l1_baseline_equals_l1(colors, s0, rounds, messages):
    expected = load_listener("l1", colors).listen(rounds.context, messages, make_dice(30))[:, 0].exp()
    actual = baselines.compute_l1_probabilities(s0, rounds.context, messages.tokens[:, 0], batch_size=8)
    torch.testing.assert_close(actual, expected, atol=3e-4, rtol=1e-4)


@pytest.mark.slow
def test_l2_baseline_equals_l2_within_sampling_error(colors, s0, l0, rounds, messages):
    expected = load_listener("l2", colors).listen(rounds.context, messages, make_dice(30))[:, 0].exp()
    torch.manual_seed(0)
    actual = baselines.compute_l2_probabilities(s0, l0, rounds.context, messages, batch_size=8)
    assert (actual - expected).abs().mean() < 0.02


def test_play_baseline_has_the_success_rate_of_s0_with_l0(colors, s0, l0):
    torch.manual_seed(0)
    file = io.BytesIO()
    baselines.play_and_write_episodes(colors, s0, l0, episode_count=1000, batch_size=400, file=file)
    episodes = map(json.loads, file.getvalue().splitlines())
    success = np.mean([episode["choice"] == episode["target"] for episode in episodes])
    assert 0.7 < success < 0.83


@torch.no_grad()
def test_language_model_baseline_computes_l1(colors, tiny_language_model):
    l1 = load_listener(f"l1@{tiny_language_model}", colors)
    context = colors.deal(make_dice(2)).context
    texts = ["red", "the darker blue"]
    expected = l1.listen(context, colors.read(texts), make_dice(2))[:, 0].exp()
    actual = language_models.compute_l1_probabilities(l1.partner, context, texts)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
