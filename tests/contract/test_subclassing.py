"""An agent's behaviour follows from its declared attributes, and not from the module that defines its class."""

import pytest
import torch
from helpers import make_dice

from refgame.agents import Decoding, Listener, Speaker, load_listener, load_speaker, play_rounds
from refgame.agents.base import Agent
from refgame.agents.colors.listeners import QuadraticListener
from refgame.agents.colors.speakers import SequenceSpeaker
from refgame.agents.registry import load_game_agents
from refgame.experiments import play
from refgame.games import ColorGame, InputError, Messages, Vocabulary, load_game

GAME_SETTINGS = {"colors": {}, "grids": {}, "images": {}, "objects": {}, "tangrams": {"context_size": 3}}


def list_agent_pairs():
    """Return `(game, speaker, listener)` for every named agent of every game, and for the wrappers."""
    pairs = []
    for game_name in GAME_SETTINGS:
        game_agents = load_game_agents(load_game(game_name).kit)
        speakers = {"s0", "s1", "random", "adaptive", *game_agents.speakers}
        listeners = {"l1", "l2", "adaptive", *game_agents.listeners} - {"visa"}  # which needs a download
        pairs += [(game_name, speaker, "l0") for speaker in sorted(speakers)]
        pairs += [(game_name, "s0", listener) for listener in sorted(listeners)]
    return pairs


def convert_to_empty_subclasses(agent):
    """Change the class of `agent`, and of every agent inside it, to an empty subclass that this module defines."""
    for module in agent.modules():
        if isinstance(module, Agent):
            module.__class__ = type("EmptySubclass", (type(module),), {"__module__": __name__})
    return agent


@pytest.mark.parametrize(("game_name", "speaker_name", "listener_name"), list_agent_pairs())
def test_empty_subclass_plays_exactly_as_its_parent(game_name, speaker_name, listener_name):
    game = load_game(game_name, **GAME_SETTINGS[game_name])
    dice = make_dice(6)
    rounds = game.deal(dice)
    speaker = load_speaker(speaker_name, game)
    listener = load_listener(listener_name, game)
    expected = play_rounds(game, speaker, listener, rounds, dice, sample=True)

    speaker = convert_to_empty_subclasses(speaker)
    listener = convert_to_empty_subclasses(listener)
    actual = play_rounds(game, speaker, listener, rounds, dice, sample=True)
    assert actual.messages.texts() == expected.messages.texts()
    assert torch.equal(actual.log_probs, expected.log_probs)
    assert torch.equal(actual.choice, expected.choice)


def test_empty_subclasses_of_the_game_and_the_agents_give_the_same_results(colors):
    class EmptyGame(ColorGame):
        pass

    expected = play(colors, "s1", "l2", episodes=12, judges=False)
    speaker = convert_to_empty_subclasses(load_speaker("s1", colors))
    listener = convert_to_empty_subclasses(load_listener("l2", colors))
    actual = play(EmptyGame(), speaker, listener, episodes=12, judges=False)
    for key in ("success", "perplexity", "words", "language"):
        assert actual[key] == expected[key], key


def test_overriding_listen_restores_validation_and_disables_threads(colors):
    class LogitListener(QuadraticListener):
        def listen(self, context, messages, dice):
            return super().listen(context, messages, dice) + 5

    assert QuadraticListener.is_thread_safe
    assert not LogitListener.is_thread_safe
    listener = load_listener("l0", colors)
    listener.__class__ = LogitListener
    with pytest.raises(InputError, match="LogitListener.listen"):
        play(colors, "s0", listener, episodes=2, judges=False)


def test_override_in_a_mixin_also_resets_the_attributes():
    class SpeakMixin:
        def speak(self, context, target, decoding, dice):
            raise NotImplementedError

    class MixedSpeaker(SpeakMixin, SequenceSpeaker):
        pass

    assert MixedSpeaker.requires_validation
    assert not MixedSpeaker.is_deterministic
    assert not MixedSpeaker.deduplicate_alternatives  # RSA's formula is still the parent's


def test_declared_attribute_survives_an_override():
    class ThreadSafeListener(Listener):
        is_thread_safe = True

        def listen(self, context, messages, dice):
            raise NotImplementedError

    assert ThreadSafeListener.is_thread_safe
    assert ThreadSafeListener.requires_validation


def test_overriding_draw_disables_a_games_threads():
    class CustomGame(ColorGame):
        def draw(self, condition, dice):
            return super().draw(condition, dice)

    assert ColorGame.is_thread_safe
    assert not CustomGame.is_thread_safe
    assert not CustomGame.is_deterministic


class TwoLineSpeaker(Speaker):
    """Cycles through "blue", "blue ~ red" and "red", so that "blue" is the first line of two in three samples."""

    vocabulary = Vocabulary(["blue", "red", "~"])
    line_break = 3

    def speak(self, context, target, decoding, dice):
        tokens = torch.tensor([[1, 0, 0], [1, 3, 2], [2, 0, 0]])[torch.arange(decoding.count) % 3]
        return Messages(tokens.expand(len(target), -1, -1), self.vocabulary)


def test_deduplicated_alternatives_count_once_after_truncation_at_a_line_break(colors):
    speaker = load_speaker("s1@random", colors, proposer=TwoLineSpeaker())
    rounds = colors.deal(make_dice(1))
    messages = speaker.speak(rounds.context, rounds.target, Decoding(3, sample=True, count=2000), make_dice(1))
    assert messages.texts().count("blue") / 2000 == pytest.approx(0.5, abs=0.04)
