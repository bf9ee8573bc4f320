"""`people=true` estimates a speaker's success with the corpus's listeners."""

from dataclasses import replace
from pathlib import Path

import pytest
from helpers import load_episodes, load_results, make_dice, run_listener

from refgame.agents import load_listener, load_speaker
from refgame.app.notebook import play_episodes
from refgame.experiments import crossplay, play
from refgame.experiments.evaluation.human_estimate import HumanSuccessEstimator
from refgame.games import InputError, read_rounds


@pytest.fixture
def cached_corpus(corpus, monkeypatch):
    """Make commands reuse the session's corpus, with its test split truncated to 1,000 rounds."""
    rounds_by_split = corpus | {"test": corpus["test"][:1000]}
    monkeypatch.setattr("refgame.experiments.evaluation.recorded.load_corpus", lambda *_, **__: rounds_by_split)


@pytest.mark.slow
def test_estimate_from_a_models_choices_is_that_models_success(colors, corpus):
    rounds = corpus["dev"][:5000]
    listener = load_listener("l0", colors)
    model_choices = run_listener(listener, rounds, colors.read(rounds.said), make_dice(len(rounds))).choice
    estimator = HumanSuccessEstimator(colors, replace(rounds, choice=model_choices))

    for speaker_name in ("s0", "tuned"):
        estimate = estimator.evaluate_speaker(load_speaker(speaker_name, colors))
        expected_success = play(colors, speaker_name, listener, rounds=rounds, judges=False)["success"]
        assert estimate["success"] == pytest.approx(expected_success, abs=0.02)
        assert estimate["ci95"][0] < estimate["success"] < estimate["ci95"][1]


@pytest.mark.slow
def test_estimate_from_random_choices_is_at_chance(colors, corpus):
    rounds = replace(corpus["dev"][:3000], choice=make_dice(3000).sample_integers(3))
    estimate = HumanSuccessEstimator(colors, rounds).evaluate_speaker(load_speaker("tuned", colors))
    assert estimate["success"] == pytest.approx(1 / 3, abs=0.1)


@pytest.mark.slow
def test_only_speakers_that_the_corpus_covers_get_an_estimate(colors, corpus):
    class RepetitiveSpeaker:
        def speak(self, candidates, target):
            return " ".join(["blue"] * 12)

    rounds = corpus["dev"][:1000]
    speakers = {"repetitive": RepetitiveSpeaker(), "human": "human", "best": "best"}
    results = crossplay(colors, speakers, ["l0"], rounds=rounds, people=True, judges=False)

    estimates = {name: results["pairs"][name]["l0"]["people"] for name in speakers}
    assert estimates["repetitive"] == {"success": None, "ci95": None, "coverage": 0, "rounds": 1000}
    assert "too few of repetitive's" in " ".join(results["notes"])
    assert estimates["human"]["success"] == pytest.approx((rounds.choice == rounds.target).float().mean().item())
    assert 0.8 < estimates["best"]["success"] < 0.95


@pytest.mark.slow
def test_model_episodes_give_no_estimate(colors):
    episodes = play_episodes(colors, "tuned", "l0", episodes=500, judges=False)
    with pytest.raises(InputError, match="people=true .*two people"):
        play(colors, "tuned", "l0", rounds=episodes, people=True, judges=False)

    # Without the mark that they are a run's episodes, the importance weights still reveal it.
    unmarked_rounds = replace(read_rounds(colors, episodes), gaps={})
    results = play(colors, "tuned", "l0", rounds=unmarked_rounds, people=True, judges=False)
    assert results["people"]["success"] is None
    assert "too like tuned's" in results["notes"][-1]


@pytest.mark.slow
@pytest.mark.usefixtures("cached_corpus")
def test_command_estimates_from_the_entire_split_whatever_the_episode_count(cli):
    results = load_results(cli("speaker=best", "listener=l0", "people=true", "split=test", "episodes=10"))
    assert results["episodes"] == 10
    assert results["people"]["rounds"] == 1000
    assert "with people" in cli.stdout


@pytest.mark.usefixtures("cached_corpus")
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("game=objects", "game=objects"),
        ("noise=0.1", "noise"),
        ("context_size=4", "context_size=3"),
        ("speaker=s0 listener=l0 rounds=navy.csv", "model of human speakers"),
    ],
)
def test_unsupported_setting_is_rejected(cli, arguments, expected_message):
    Path("navy.csv").write_text("target,distractor1,message,choice\nnavy,red,blue,target\n")
    assert expected_message in cli.capture_error("people=true", *arguments.split())


@pytest.mark.slow
def test_episodes_file_is_rejected(cli):
    run_directory = cli("speaker=s0", "listener=l0", "episodes=10", "judges=false")
    assert "two people" in cli.capture_error("people=true", f"rounds={run_directory}/episodes.jsonl")


@pytest.mark.usefixtures("cached_corpus")
@pytest.mark.slow
def test_episodes_setting_samples_corpus_rounds_from_many_games(cli):
    episodes = load_episodes(cli("speaker=human", "listener=l0", "episodes=200", "judges=false"))
    assert len(episodes) == 200
    assert len({episode["game"] for episode in episodes}) > 100
    assert "15,670 rounds" in cli.capture_error("speaker=human", "episodes=20000")
