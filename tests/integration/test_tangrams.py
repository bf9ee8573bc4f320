"""The tangram game's pretrained agents, KiloGram's benchmark, and human repeated games."""

import pytest
import torch
from helpers import DATA_DIRECTORY, REPOSITORY_ROOT, load_results

from refgame.agents import load_listener, load_speaker
from refgame.app.notebook import ask_listener
from refgame.experiments import fit, play
from refgame.games import load_corpus, load_game, read_rounds
from refgame.games.tangrams.kilogram import CLASSIC_SHAPES
from refgame.utils.io import read_tensors

WEIGHTS_DIRECTORY = REPOSITORY_ROOT / "agents" / "weights"


@pytest.fixture(scope="module")
def tangrams():
    return load_game("tangrams")


@pytest.mark.slow
def test_adaptive_pair_plays_offline_and_shortens_its_messages(cli, monkeypatch):
    monkeypatch.delenv("REFGAME_DATA", raising=False)
    monkeypatch.setattr("pooch.retrieve", None)  # a download now raises
    run_directory = cli("game=tangrams", "speaker=adaptive", "listener=adaptive", "repetitions=6", "episodes=10")

    results = load_results(run_directory)
    assert results["words_by_repetition"]["6"] < 0.6 * results["words_by_repetition"]["1"]
    assert results["by_repetition"]["6"] > results["by_repetition"]["1"]
    assert results["judges"]["kilogram"] > 0.2
    assert "Hawkins" in cli.stdout
    assert "In the course of a game" in (run_directory / "report.html").read_text()


@pytest.mark.parametrize(
    ("load_agent", "name"), [(load_listener, "best"), (load_speaker, "s0"), (load_speaker, "tuned")]
)
def test_pretrained_agent_was_trained_only_on_the_train_split(tangrams, load_agent, name):
    train_shapes = {shape for shape, split in tangrams.split_by_picture.items() if split == "train"}
    assert set(load_agent(name, tangrams).merged_origin["learned"]) == train_shapes
    assert train_shapes.isdisjoint(CLASSIC_SHAPES)


def test_results_note_that_the_train_split_is_not_held_out():
    results = play("tangrams", "s0", "l0", split="train", episodes=5, judges=False)
    assert "not held out" in results["notes"][0]


def test_packaged_weights_and_features_are_under_36_megabytes():
    directories = [WEIGHTS_DIRECTORY, *REPOSITORY_ROOT.glob("games/*/features")]
    paths = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    assert 0 < sum(path.stat().st_size for path in paths) < 36e6


def test_listener_corrects_a_typo_and_ignores_an_unknown_word(tangrams):
    def get_probabilities(message):
        return ask_listener(tangrams, "best", ["A", "page-b", "C.svg"], message).probabilities

    assert get_probabilities("dinosuar") == get_probabilities("dinosaur")
    assert get_probabilities("qqqq") == pytest.approx([1 / 3] * 3)


@pytest.mark.slow
@pytest.mark.data("tangrams")
def test_best_listener_exceeds_44_percent_on_kilogram_dev_with_intervals_over_shapes(tangrams):
    rounds = load_corpus(tangrams)["dev"]
    results = play(tangrams, "human", "best", rounds=rounds)
    assert results["success"] > 0.44
    assert results["interval_over"] == "shapes"
    assert not results["judges"]
    assert fit(tangrams, "s0", rounds=rounds[:1500])["interval_over"] == "shapes"  # each description is in ten rounds


@pytest.mark.slow
@pytest.mark.data("refbank")
def test_adaptive_listener_learns_from_hawkins_pairs_whose_curves_are_packaged(tangrams):
    rounds = read_rounds(tangrams, DATA_DIRECTORY / "refbank" / "hawkins2020_characterizing_cued")
    results = play(tangrams, "human", "adaptive", rounds=rounds, judges=False)
    assert results["games"] == 83
    assert results["success"] > 0.75
    assert results["by_repetition"]["6"] > 0.93
    for key in ("by_repetition", "words_by_repetition"):
        assert tangrams.kit.peoples_games[key] == pytest.approx(results["peoples_games"][key], rel=0.002)


@pytest.mark.slow
@pytest.mark.data("tangrams")
def test_listener_trains_on_kilogram(cli):
    assert load_results(cli("game=tangrams", "task=train", "epochs=3"))["dev"]["accuracy"] > 0.3


@pytest.mark.slow
@pytest.mark.data("tangrams")
def test_judge_recipe_reproduces_the_packaged_weights(cli):
    actual = read_tensors(cli("game=tangrams", "task=train", "model=judge") / "names.safetensors")
    expected = read_tensors(WEIGHTS_DIRECTORY / "tangrams" / "judge" / "names.safetensors")
    torch.testing.assert_close(actual, expected, atol=0.002, rtol=0)
