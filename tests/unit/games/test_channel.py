"""The channel between speaker and listener: truncation, retokenization and noise."""

import re

import pandas as pd
import pytest
from fakes import LongMessageAgent, SubwordSpeaker
from helpers import load_episodes, load_results

from refgame.agents import load_listener, load_speaker, pragmatic
from refgame.app.notebook import play_episodes
from refgame.experiments import play
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.games import ColorGame


@pytest.mark.parametrize("game", ["colors", "images", "objects"])
def test_text_is_delivered_unchanged_without_max_words(game):
    episodes = play_episodes(game, LongMessageAgent, LongMessageAgent, episodes=40, judges=False)
    assert episodes.attrs["success"] == 1
    assert episodes.attrs["cut_messages"] == 0
    assert episodes["message"].str.startswith(LongMessageAgent.message_prefix).all()


def test_max_words_truncates_and_reports_long_messages(cli):
    run_directory = cli("speaker=fakes.LongMessageAgent", "listener=l0", "episodes=40", "max_words=5", "judges=false")
    assert {episode["message"] for episode in load_episodes(run_directory)} == {"Well, it's the One"}
    assert load_results(run_directory)["cut_messages"] == 40
    assert load_results(run_directory)["words"] == 5
    assert "were cut" in cli.stdout


def test_message_generated_within_max_words_is_not_counted_as_truncated():
    assert play("colors", "s0", "l0", episodes=40, max_words=1, judges=False)["cut_messages"] == 0


@pytest.mark.parametrize(
    ("max_words", "expected_pattern", "expected_truncation_count"),
    [(None, r"It's the Dark one \(not #\w{6}\)!", 0), (4, "It's the Dark one", 5)],
)
@pytest.mark.parametrize(("load_base", "depth"), [(load_listener, 1), (load_speaker, 2)])
def test_rsa_preserves_the_original_text(max_words, expected_pattern, expected_truncation_count, load_base, depth):
    received_texts = set()

    class MixedCaseAgent:
        def speak(self, candidates, target):
            return f"It's the Dark one (not {candidates[target - 1]})!"

        def score(self, candidates, target, message):
            received_texts.add(message)
            return -1.0

        def listen(self, candidates, message):
            received_texts.add(message)
            return [1, 1, 1]

    game = ColorGame(max_words=max_words)
    base = load_base(MixedCaseAgent(), game)
    proposer = load_speaker(MixedCaseAgent(), game)
    speaker = pragmatic(base, depth, proposer, game.max_words)
    listener = pragmatic(base, depth + 1, proposer, game.max_words)
    results = play(game, speaker, listener, episodes=5, judges=False)

    assert results["cut_messages"] == expected_truncation_count
    assert received_texts
    for text in [*received_texts, *results["language"]["common_messages"]]:
        assert re.fullmatch(expected_pattern, text)


@pytest.mark.parametrize(
    ("speaker", "settings"), [("fakes.SubwordSpeaker", {}), ("s1", {"rsa": {"proposer": "fakes.SubwordSpeaker"}})]
)
def test_subword_message_is_retokenized_into_words(speaker, settings):
    rounds = pd.DataFrame([{"target": "#20a0a0", "distractor1": "#2040df", "distractor2": "#40bf40"}])
    episodes = play_episodes("colors", speaker, "l0", rounds=rounds, judges=False, **settings)
    replay_results = play("colors", "human", "l0", rounds=episodes, judges=False)
    assert episodes["message"][0] == "teal"
    assert episodes.attrs["words"] == 1
    assert episodes.attrs["perplexity"] == pytest.approx(replay_results["perplexity"])
    assert 1 / replay_results["perplexity"] == pytest.approx(0.938, abs=0.001)


def test_subword_speaker_has_a_default_listener(colors):
    assert play(colors, SubwordSpeaker, episodes=10, judges=False)["words"] == 1


def test_noise_replaces_whole_words_of_a_subword_speaker(colors):
    episodes = play_episodes(colors, SubwordSpeaker, "l0", episodes=50, noise=1.0, judges=False)
    assert set(episodes["message"]) <= set(load_speaker("s0", colors).vocabulary.words)


@pytest.mark.parametrize(("noise", "expected_success"), [(0, 1), (0.25, pytest.approx(0.75, abs=0.06)), (1, 0)])
def test_noise_never_replaces_a_word_with_itself(noise, expected_success):
    # The vocabulary has two words, so each replacement selects the distractor.
    results = play("objects", "s0", "l0", noise=noise, attributes=[2], context_size=2, episodes=400)
    assert results["success"] == expected_success


@pytest.mark.slow
def test_noise_is_independent_of_block_size_and_preserves_unaffected_texts(monkeypatch):
    class UppercaseSpeaker:
        def speak(self, candidates, target):
            return f"The  {candidates[target].upper()}"

    def collect_received_texts():
        return play_episodes("objects", UppercaseSpeaker(), "l0", noise=0.2, episodes=60)["message"].tolist()

    expected = collect_received_texts()
    assert 10 < sum(text.startswith("The  ") for text in expected) < 40

    monkeypatch.setattr(EvaluationPlan, "get_max_block_size", lambda *_: 3)
    assert collect_received_texts() == expected


def test_noise_on_human_messages_samples_from_their_words():
    rows = [("chat", "chien", "chat"), ("chien", "chat", "chien")]
    rounds = pd.DataFrame(rows, columns=["target", "distractor1", "message"])
    episodes = play_episodes("objects", "human", "l0", rounds=rounds, noise=1)
    assert episodes["message"].tolist() == ["chien", "chat"]
