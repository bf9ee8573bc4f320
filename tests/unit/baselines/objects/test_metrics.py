"""The object game's held-out success and language metrics."""

import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from helpers import make_dice

from refgame.agents import Listener, load_listener, load_speaker
from refgame.agents.registry import load_game_agents
from refgame.baselines.objects.metrics import compute_held_out_success
from refgame.experiments import play
from refgame.games import load_game


class PerfectSpeaker:
    def speak(self, candidates, target):
        return candidates[target]


@pytest.fixture
def game():
    return load_game("objects", attributes=[5, 6], max_words=3)


@pytest.fixture
def random_pair(game):
    torch.manual_seed(0)
    speaker, listener = load_game_agents(game.kit).make_untrained_agents(game, ["a", "b", "c"])
    listener.vectors.data.normal_()
    speaker.layer.weight.data.normal_()
    return speaker, listener


def test_naming_log_probs_equal_listening_among_all_objects(game, random_pair):
    _, listener = random_pair
    attribute_values = np.array(list(product(range(5), range(6))))
    context = game.make_context([game.wrapped_game.format_objects(attribute_values)])
    expected = listener.listen(context, game.read(["a c"]), make_dice(1))[0, 0]
    actual = listener.compute_naming_log_probs(context.features[0], game.read(["a c"] * 30))[:, 0]
    assert torch.allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("split", ["train", "test"])
def test_held_out_success_is_the_same_without_naming_log_probs(game, random_pair, split):
    speaker, listener = random_pair

    class ListenOnlyWrapper(Listener):
        def listen(self, context, messages, dice):
            return listener.listen(context, messages, dice)

    expected = compute_held_out_success(game, speaker, listener, split)
    assert compute_held_out_success(game, speaker, ListenOnlyWrapper(), split) == expected


@pytest.mark.parametrize(("split", "expected"), [("train", 1), ("dev", 0), ("test", 0)])
def test_memorizing_speaker_fails_on_held_out_objects(game, split, expected):
    context = game.deal(make_dice(3000)).context
    training_objects = {name for names in game.names(context) for name in names}

    class MemorizingSpeaker:
        def speak(self, candidates, target):
            return candidates[target] if candidates[target] in training_objects else min(training_objects)

    speaker = load_speaker(MemorizingSpeaker, game)
    assert compute_held_out_success(game, speaker, load_listener("l0", game), split) == expected


def test_perfect_speaker_succeeds_on_held_out_objects(game):
    speaker = load_speaker(PerfectSpeaker, game)
    assert compute_held_out_success(game, speaker, load_listener("l0", game), "test") == 1


def test_compositional_language_has_maximal_metrics():
    language = play("objects", PerfectSpeaker, "l0", attributes=[3, 4, 5])["language"]
    assert language["topographic_similarity"] == pytest.approx(1)
    assert language["posdis"] > 0.9
    assert language["bosdis"] > 0.9


def test_posdis_is_omitted_if_the_sample_is_too_small():
    language = play("objects", PerfectSpeaker, "l0", attributes=[100, 100])["language"]
    assert language["posdis"] is None


def test_length_correlates_negatively_with_frequency_in_a_zipfian_language():
    game = load_game("objects", attributes=[10], zipf=1)
    rounds = game.deal(make_dice(6000))
    rows = zip(game.names(rounds.context), rounds.target.tolist(), strict=True)
    target_counts = Counter(names[target] for names, target in rows)
    ranks = {name: rank for rank, (name, _) in enumerate(target_counts.most_common(3), 1)}

    class ZipfianSpeaker:
        def speak(self, candidates, target):
            return " ".join([candidates[target]] * ranks.get(candidates[target], 4))

    language = play("objects", ZipfianSpeaker(), "l0", attributes=[10], zipf=1)["language"]
    # Spearman's correlation, with seven tied lengths.
    assert language["length_against_frequency"] == pytest.approx(-math.sqrt(54.5 / 82.5))
