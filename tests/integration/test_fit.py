"""`fit` recovers the parameters of simulated agents, and reproduces published estimates."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import load_episodes, load_results, make_dice

from refgame.agents import RSA, Decoding, load_listener, load_speaker
from refgame.app.notebook import play_episodes
from refgame.baselines.objects import exact_rsa
from refgame.experiments import fit
from refgame.games import load_game


def convert_to_rounds_frame(episodes, **columns):
    """Return the data frame `episodes` in the format of a user's table, with additional `columns`."""
    rows = []
    for context, target in zip(episodes["context"], episodes["target"], strict=True):
        rows.append([context[target], *context[:target], *context[target + 1 :]])
    frame = pd.DataFrame(rows, columns=["target", "distractor1", "distractor2"])
    return frame.assign(message=episodes["message"], **columns)


def test_alpha_of_qing_and_frankes_speakers_matches_the_closed_form():
    results = exact_rsa.fit_speaker_alpha(load_game("objects"))
    standard_error = math.sqrt(1 / 254 + 1 / 34) / math.log(2)  # of the log odds 254 : 34, in bits
    assert results["alpha"] == pytest.approx(math.log2(254 / 34), abs=1e-4)
    assert results["ci95"] == pytest.approx([2.901 - 1.97 * standard_error, 2.901 + 1.97 * standard_error], abs=0.01)


@pytest.mark.data("pragmods")
def test_correlations_with_frank_et_als_listeners():
    results_by_listener = exact_rsa.compute_listener_correlations(load_game("objects"))
    correlations = [results["r"] for results in results_by_listener.values()]
    assert correlations == pytest.approx([0.736, 0.858, 0.928, 0.947], abs=1e-3)


@pytest.mark.parametrize("speaker_name", ["s1", "s2", "s3"])
@pytest.mark.parametrize("game_name", ["objects", pytest.param("colors", marks=pytest.mark.slow)])
@torch.no_grad()
def test_pragmatic_speaker_score_equals_its_sampling_frequency(game_name, speaker_name):
    sample_count = 4000
    game = load_game(game_name, max_words=2)
    speaker = load_speaker(speaker_name, game, RSA(alpha=2, cost=0.3, samples=2, sets=400, fluency=0.1))
    rounds = game.deal(make_dice(1, seed=3))
    copies = rounds[torch.zeros(sample_count, dtype=torch.long)]
    samples = speaker.speak(copies.context, copies.target, Decoding(2, sample=True), make_dice(sample_count))
    texts, counts = zip(*Counter(samples.texts()).most_common(3), strict=True)

    messages = game.read(texts).rearrange_batch("m 1 -> 1 m")
    [probabilities] = speaker.score(rounds.context, rounds.target, messages, 2).exp().tolist()
    assert probabilities == pytest.approx([count / sample_count for count in counts], abs=0.035)


@pytest.mark.slow
def test_fit_recovers_a_speakers_alpha_and_cost(cli):
    true_parameters = {"alpha": 2.5, "cost": 0.8}
    rsa = {f"speaker.{name}": value for name, value in true_parameters.items()}
    episodes = play_episodes("objects", "s1", "l0", rsa=rsa, max_words=2, decoding="sample", episodes=3000)
    convert_to_rounds_frame(episodes, game=np.arange(3000) // 30).to_csv("rounds.csv", index=False)

    run_directory = cli("task=fit", "game=objects", "rounds=rounds.csv", "max_words=2", "fit=[alpha,cost]")
    results = load_results(run_directory)
    assert results["fitted"] == pytest.approx(true_parameters, rel=0.15)
    assert results["interval_over"] == "games"
    for name, true_value in true_parameters.items():
        low, high = results["fitted_ci95"][name]
        assert low < true_value < high
    log_likelihood = results["log_likelihood"]
    assert sum(episode["log_likelihood"] for episode in load_episodes(run_directory)) == pytest.approx(log_likelihood)
    assert log_likelihood - 10 < results["held_out_log_likelihood"] < log_likelihood

    literal_results = fit("objects", "s0", rounds="rounds.csv", max_words=2)
    assert literal_results["fitted"] == {}
    assert literal_results["held_out_ci95"][1] < results["held_out_ci95"][0]

    one_word_results = fit("objects", "s0", rounds="rounds.csv")
    assert one_word_results["lapses"] == episodes["message"].str.contains(" ").sum()


@pytest.mark.slow
@pytest.mark.parametrize(("game_name", "episode_count", "rsa"), [("objects", 6000, {}), ("colors", 1000, {"sets": 1})])
def test_fit_recovers_a_listeners_alpha_without_mutating_it(game_name, episode_count, rsa):
    episodes = play_episodes(
        game_name, "s0", "l2", rsa={"alpha": 3, **rsa}, decoding="sample", episodes=episode_count, judges=False
    )
    rng = np.random.default_rng(0)
    choices = []
    for context, probabilities in zip(episodes["context"], episodes["probabilities"], strict=True):
        choices.append(context[rng.choice(3, p=probabilities / np.sum(probabilities))])
    frame = convert_to_rounds_frame(episodes, choice=choices)

    listener = load_listener("l2", load_game(game_name), RSA(**rsa))
    low, high = fit(game_name, listener=listener, rounds=frame, fit=["alpha"])["fitted_ci95"]["alpha"]
    assert 2 < low < 3 < high < 4.5
    assert listener.rsa == RSA(**rsa)
    assert listener.partner.rsa == RSA(**rsa)


@pytest.mark.slow
def test_fit_recovers_the_alpha_of_a_speaker_that_samples_its_alternatives():
    rsa = {"samples": 2, "fluency": 0}
    episodes = play_episodes(
        "colors", "s1", "l0", rsa={"alpha": 2, **rsa}, decoding="sample", episodes=1500, judges=False
    )
    results = fit("colors", "s1", rounds=convert_to_rounds_frame(episodes), rsa=rsa, fit=["alpha"])
    assert results["fitted"]["alpha"] == pytest.approx(2, abs=0.5)
    assert results["lapses"] == 0


@pytest.mark.slow
def test_small_vocabulary_gains_no_likelihood_from_unknown_words(cli, french_corpus):
    cli("task=train", "model=s0", french_corpus, "epochs=1", "out=french")
    episodes = play_episodes("colors", "s0", "l0", decoding="sample", episodes=100, judges=False)
    english_frame = convert_to_rounds_frame(episodes)
    english_log_likelihood = fit("colors", "s0", rounds=english_frame)["held_out_log_likelihood"]
    french_log_likelihood = fit("colors", "french", rounds=english_frame)["held_out_log_likelihood"]
    assert french_log_likelihood < 3 * english_log_likelihood < 0
