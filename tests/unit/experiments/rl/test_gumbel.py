"""Gumbel-Softmax sampling and soft messages."""

import pytest
import torch
from helpers import make_dice

from refgame.agents import SoftMessages
from refgame.agents.registry import load_game_agents
from refgame.experiments.rl import gumbel
from refgame.games import Vocabulary, load_game
from refgame.games.channel import ChannelNoise

WORDS = ["a", "b", "c"]


@pytest.fixture
def one_hot_messages():
    """The messages "a b c", "b" and "c c". The token 0 ends a message, so the word after it is ignored."""
    tokens = torch.tensor([[1, 2, 3], [2, 0, 3], [3, 3, 0]])
    return gumbel.to_soft_messages(torch.nn.functional.one_hot(tokens, 4).float(), Vocabulary(WORDS))


def test_listener_treats_one_hot_messages_as_discrete_messages(one_hot_messages):
    torch.manual_seed(0)
    game = load_game("objects", attributes=[5, 6], max_words=3)
    _, listener = load_game_agents(game.kit).make_untrained_agents(game, WORDS)
    listener.vectors.data.normal_()
    context = game.deal(make_dice(3)).context
    expected = listener.listen(context, game.read(["a b c", "b", "c c"]), make_dice(3))
    actual = listener.listen(context, one_hot_messages, make_dice(3))
    assert torch.allclose(actual, expected, atol=1e-5)


def test_soft_lengths_of_one_hot_messages_are_word_counts(one_hot_messages):
    assert gumbel.compute_soft_lengths(one_hot_messages)[:, 0].tolist() == [3, 1, 2]


def test_full_noise_replaces_every_word_and_preserves_lengths(one_hot_messages):
    noise = ChannelNoise(1, one_hot_messages.vocabulary)
    noisy_messages = gumbel.apply_soft_noise(one_hot_messages, noise, make_dice(3))
    assert isinstance(noisy_messages, SoftMessages)
    assert (noisy_messages.weights * one_hot_messages.weights)[..., 1:].sum() == 0
    assert gumbel.compute_soft_lengths(noisy_messages)[:, 0].tolist() == [3, 1, 2]


@pytest.mark.parametrize("straight_through", [False, True])
def test_samples_follow_the_logits_and_are_differentiable(straight_through):
    torch.manual_seed(0)
    probs = [0.7, 0.2, 0.1]
    logits = torch.tensor(probs).log().requires_grad_()
    samples = gumbel.sample_gumbel_softmax(logits.expand(20_000, 3), 1.0, straight_through)

    frequencies = samples.argmax(-1).bincount() / 20_000
    assert frequencies.tolist() == pytest.approx(probs, abs=0.015)
    is_one_hot = bool((samples.amax(-1) > 0.9999).all())
    assert is_one_hot == straight_through
    samples[:, 0].sum().backward()
    assert logits.grad[0] > 0
    assert logits.grad[1] < 0
