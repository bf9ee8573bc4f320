"""Adapters for plain Python agents: inputs, validation, batching and the response cache."""

import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from fakes import ConstantSpeaker, PlainChannelSpeaker
from helpers import DATA_DIRECTORY
from PIL import Image

from examples.rule_listener import NearestName
from refgame.agents import load_listener, load_speaker, pragmatic
from refgame.experiments import crossplay, play
from refgame.experiments.evaluation.batch_scheduler import BatchScheduler
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.evaluation.settings import PlaySettings
from refgame.games import ImageGame, InputError


class RecordingListener:
    """Returns `weights`, and records the candidates of each call in `calls`."""

    def __init__(self, weights):
        self.weights = weights
        self.calls = []

    def listen(self, candidates, message):
        self.calls.append(candidates)
        return self.weights


def play_with_l1(game, plain_speaker):
    speaker = load_speaker(plain_speaker, game)
    return play(game, "s0", pragmatic(speaker, 1, speaker, 12), episodes=2, judges=False)


def test_speaker_with_a_score_method_is_an_rsa_base(colors):
    speaker = load_speaker(PlainChannelSpeaker(), colors)
    listeners = {f"l{depth}": pragmatic(speaker, depth, speaker, colors.max_words) for depth in (1, 3)}
    matrix = crossplay(colors, [PlainChannelSpeaker()], listeners, episodes=100, judges=False)["matrix"]
    assert matrix["PlainChannelSpeaker"]["l1"] > 0.5
    assert matrix["PlainChannelSpeaker"]["l3"] > 0.5


def test_speaker_without_a_score_method_is_rejected_as_an_rsa_base(colors):
    with pytest.raises(InputError, match=r"ConstantSpeaker.*score\("):
        play_with_l1(colors, ConstantSpeaker())


def test_positive_score_is_rejected(colors):
    class ProbabilitySpeaker(ConstantSpeaker):
        def score(self, candidates, target, message):
            return 0.3

    with pytest.raises(InputError, match=r"ProbabilitySpeaker\.score.*log probability"):
        play_with_l1(colors, ProbabilitySpeaker())


def test_dictionary_of_weights_is_rejected(colors):
    with pytest.raises(InputError, match=r"RecordingListener\.listen.*\blist\b"):
        play(colors, "s0", RecordingListener({0: 1.0, 1: 0.0, 2: 0.0}), episodes=2, judges=False)


def test_batch_methods_equal_single_round_methods_in_few_calls(colors):
    batch_sizes = []

    class BatchAgent:
        def speak_batch(self, candidates, targets):
            return list(map(PlainChannelSpeaker().speak, candidates, targets, strict=True))

        def listen_batch(self, candidates, messages):
            batch_sizes.append(len(messages))
            return np.array(list(map(NearestName().listen, candidates, messages, strict=True)))

    actual = play(colors, BatchAgent(), BatchAgent(), episodes=300, judges=False)
    expected = play(colors, PlainChannelSpeaker(), NearestName(), episodes=300, judges=False)
    assert actual["perplexity"] == expected["perplexity"]
    assert sum(batch_sizes) == 300
    assert len(batch_sizes) < 12


def test_block_size_grows_for_a_slow_batch_method(colors):
    class RemoteListener:
        def listen_batch(self, candidates, messages):
            raise NotImplementedError

    plan = EvaluationPlan.from_settings(colors, PlaySettings(speaker="s0", listener=RemoteListener(), judges=False))
    scheduler = BatchScheduler(plan, torch.device("cpu"))
    block_sizes = []
    for block in scheduler:
        block_sizes.append(len(block))
        scheduler.update_block_size(SimpleNamespace(episode_count=len(block), elapsed_seconds=5.0))
    assert block_sizes[:6] == [1, 3, 9, 27, 81, 128]


def test_response_cache_does_not_outlive_a_run(colors):
    plain_listener = RecordingListener([1, 1, 1])
    listener = load_listener(plain_listener, colors)
    assert play(colors, "s0", listener, episodes=30, judges=False)["perplexity"] == pytest.approx(3)

    plain_listener.weights = [1, 1, 98]
    assert play(colors, "s0", listener, episodes=30, judges=False)["perplexity"] > 5


def test_only_deterministic_listeners_are_cached(colors):
    class RandomListener:
        rng = random.Random(0)

        def listen(self, ids, message):  # the first parameter receives the candidates, whatever its name
            return np.eye(len(ids))[self.rng.randrange(len(ids))]

    deterministic_listener = RecordingListener([1, 2, 3])
    rounds = pd.DataFrame([{"target": "red", "distractor1": "blue", "distractor2": "lime", "message": "x"}] * 3000)
    results = crossplay(colors, "human", [RandomListener(), deterministic_listener], rounds=rounds, judges=False)
    assert results["matrix"]["human"]["RandomListener"] == pytest.approx(1 / 3, abs=0.03)
    assert 0 < len(deterministic_listener.calls) <= 6 + 32  # candidate orders, and calls that test determinism


@pytest.mark.data("photos")
def test_image_listener_receives_pil_images():
    listener = RecordingListener([1, 1])
    play(ImageGame(photos=DATA_DIRECTORY / "photos"), "s0", listener, episodes=3, judges=False)
    candidates = [candidate for call in listener.calls for candidate in call]
    assert len(candidates) == 6
    assert all(isinstance(candidate, Image.Image) for candidate in candidates)


def test_image_listener_requires_the_photo_files(images):
    with pytest.raises(InputError, match="photos="):
        play(images, "s0", RecordingListener([1, 1]), episodes=3, judges=False)
