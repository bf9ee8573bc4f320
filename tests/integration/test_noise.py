"""Channel noise on the command line and in the environments."""

import gymnasium
import numpy as np
import pytest
from helpers import load_episodes, load_results

from refgame.envs import two_seat_env

# With a vocabulary of two words, noise=1 always replaces a word with the other one.
SWAP_SETTINGS = {"attributes": [2], "context_size": 2, "noise": 1}


def compute_replacement_rate(game, episodes):
    is_replaced = []
    for episode in episodes:
        word_pairs = zip(game.tokenize(episode["sent"]), game.tokenize(episode["message"]), strict=True)
        is_replaced += [sent != received for sent, received in word_pairs]
    return np.mean(is_replaced)


@pytest.mark.slow
def test_noise_replaces_words_at_its_rate_and_language_metrics_use_the_sent_messages(cli, colors):
    arguments = ["speaker=tuned", "listener=l0", "judges=false"]
    clean_directory = cli(*arguments, "noise=0")
    noisy_directory = cli(*arguments, "noise=0.3")

    noisy_episodes = load_episodes(noisy_directory)
    clean_messages = [episode["message"] for episode in load_episodes(clean_directory)]
    assert [episode["sent"] for episode in noisy_episodes] == clean_messages
    assert compute_replacement_rate(colors, noisy_episodes) == pytest.approx(0.3, abs=0.025)

    clean_results = load_results(clean_directory)
    noisy_results = load_results(noisy_directory)
    assert noisy_results["language"] == clean_results["language"]
    assert noisy_results["success"] < clean_results["success"] - 0.08


def test_noise_above_one_is_rejected(cli):
    error = cli.capture_error("noise=2")
    assert "noise" in error
    assert "0 to 1" in error


def test_noise_is_rejected_with_a_human_listener(cli):
    assert "listener=human" in cli.capture_error("speaker=human", "listener=human", "noise=0.1")


def test_speaker_environment_applies_noise():
    env = gymnasium.make_vec("refgame/ObjectsSpeaker-v0", 8, vocabulary=["a", "b"], partner="random", **SWAP_SETTINGS)
    env.reset(seed=0)
    *_, info = env.step(np.ones((8, 1), int))
    assert set(info["message"]) == {"b"}


def test_listener_environment_applies_noise():
    env = gymnasium.make_vec("refgame/ObjectsListener-v0", 8, **SWAP_SETTINGS)
    _, info = env.reset(seed=0)
    episodes = env.core.get_episode_records()
    distractors = [episode["context"][1 - episode["target"]] for episode in episodes]
    assert [episode["message"] for episode in episodes] == distractors
    assert list(info["message"]) == distractors


def test_pettingzoo_environment_applies_noise():
    env = two_seat_env("objects", vocabulary=["a", "b"], **SWAP_SETTINGS)
    env.reset(seed=0)
    env.step([2])
    observation, *_ = env.last()
    assert observation["message"].tolist() == [1]
