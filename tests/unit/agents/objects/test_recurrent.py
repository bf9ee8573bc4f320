"""The GRU agents of `network=recurrent`, and through them `AutoregressiveSpeaker`."""

from collections import Counter

import pytest
import torch
from helpers import make_dice

from refgame.agents import Decoding, SoftMessages
from refgame.agents.base import call_score
from refgame.agents.objects.recurrent import make_recurrent_agents
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.games import load_game

ALL_TEXTS = ["a", "b", "a a", "a b", "b a", "b b"]


@pytest.fixture(scope="module")
def game():
    return load_game("objects", max_words=2)


@pytest.fixture
def agents(game):
    with use_torch_seed(0):
        return make_recurrent_agents(game, ["a", "b"])


def test_samples_have_the_frequencies_that_score_gives(game, agents):
    speaker, _ = agents
    rounds = game.deal(make_dice(1))
    messages = game.read(ALL_TEXTS).rearrange_batch("m 1 -> 1 m")
    probabilities = call_score(speaker, rounds.context, rounds.target, messages, 2)[0].exp().tolist()
    assert sum(probabilities) == pytest.approx(1)
    counts = Counter(speaker.speak(rounds.context, rounds.target, Decoding(2, True, 10_000), make_dice(1)).texts())
    assert [counts[text] / 10_000 for text in ALL_TEXTS] == pytest.approx(probabilities, abs=0.015)


def test_chunks_change_neither_messages_nor_scores(game, agents, monkeypatch):
    speaker, _ = agents
    rounds = game.deal(make_dice(5))

    def speak_and_score():
        messages = speaker.speak(rounds.context, rounds.target, Decoding(2, True, 3), make_dice(5))
        return messages.tokens, speaker.score(rounds.context, rounds.target, messages)

    expected = speak_and_score()
    monkeypatch.setattr("refgame.agents.nn.autoregressive._MAX_CHUNK_LOGITS", 30)
    torch.testing.assert_close(speak_and_score(), expected)


def test_one_hot_soft_words_are_the_greedy_message(game, agents):
    speaker, _ = agents
    rounds = game.deal(make_dice(20))
    weights = speaker.speak_softly(rounds.context, rounds.target, lambda logits: torch.eye(3)[logits.argmax(-1)])
    tokens = speaker.speak(rounds.context, rounds.target, Decoding(2), make_dice(20)).tokens[:, 0]
    assert torch.equal(weights.argmax(-1)[:, : tokens.shape[1]], tokens)


def test_the_listener_ignores_padding_in_hard_and_soft_messages(game, agents):
    speaker, listener = agents
    alone = torch.cat([listener.compute_value_scores(game.read([text])) for text in ALL_TEXTS])
    messages = game.read(ALL_TEXTS)
    torch.testing.assert_close(listener.compute_value_scores(messages), alone)
    soft_messages = SoftMessages(torch.eye(3)[messages.tokens], speaker.vocabulary)
    torch.testing.assert_close(listener.compute_value_scores(soft_messages), alone)
