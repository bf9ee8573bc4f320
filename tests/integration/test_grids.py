"""The grid game's pretrained agents, and its tasks."""

import json
import random
from pathlib import Path

import pytest
from helpers import DATA_DIRECTORY, FEW_STEPS_ARGUMENTS, list_trained_roles, load_results, make_dice, run_listener

from refgame.agents import load_judges, load_listener
from refgame.baselines.grids.color_phrases import ColorPhraseSampler
from refgame.experiments import crossplay
from refgame.experiments.supervised.maximum_likelihood import compute_metrics, predict_log_probs
from refgame.games import load_corpus, load_game

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def grid_game():
    return load_game("grids")


@pytest.fixture
def small_corpus(cli):
    """The argument `corpus=FILE` for the first ten games of the corpus."""
    lines = (DATA_DIRECTORY / "grids" / "games.jsonl").read_text().splitlines()
    Path("games.jsonl").write_text("\n".join(lines[:10]))
    return "corpus=games.jsonl"


@pytest.mark.data("grids")
def test_best_exceeds_90_percent_on_dev_beside_the_papers_table(cli):
    metrics = load_results(cli("game=grids", "task=reproduce", "split=dev"))["listeners"]["dev"]
    assert metrics["best"]["success"] > 0.9
    assert metrics["human"]["success"] == pytest.approx(0.934, abs=0.001)
    assert "63.3%" in cli.stdout


@pytest.mark.data("grids")
@pytest.mark.parametrize("name", ["l0", "best", "held-out"])
def test_listener_is_at_chance_with_the_messages_of_other_rounds(grid_game, name):
    rounds = load_corpus(grid_game)["train"]
    dice = make_dice(3000)
    messages = grid_game.read(rounds.said[3000:6000])
    listener = load_judges(grid_game).get(name) or load_listener(name, grid_game)
    outcome = run_listener(listener, rounds[:3000].shuffle_candidates(dice), messages, dice)
    assert outcome.success.float().mean() == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.data("grids")
def test_judge_is_left_out_only_of_the_games_that_it_learned_from(grid_game):
    corpus = load_corpus(grid_game)
    assert [list(load_judges(grid_game, rounds)) for rounds in corpus.values()] == [["held-out"], [], ["held-out"]]


def test_pragmatic_and_fine_tuned_speakers_beat_s0_with_the_judge(grid_game):
    results = crossplay(grid_game, ["s0", "s1", "tuned"], ["l0"], episodes=400)
    judged_success = {name: pairs["l0"]["judged_success"] for name, pairs in results["pairs"].items()}
    assert judged_success["s1"] > judged_success["s0"] + 0.03
    assert judged_success["tuned"] > judged_success["s0"] + 0.03


@pytest.mark.data("grids")
@pytest.mark.parametrize("model", ["l0", "s0", "best", "judge"])
def test_recipe_trains_an_agent_that_plays(cli, small_corpus, model):
    run_directory = cli("game=grids", "task=train", f"model={model}", small_corpus, "epochs=1")
    role = "speaker" if model == "s0" else "listener"
    assert json.loads((run_directory / f"{role}.json").read_text())["origin"]["game"] == "grids"
    assert load_results(cli("game=grids", f"{role}={run_directory}", "episodes=5", "judges=false"))["episodes"] == 5


@pytest.mark.data("colors")
def test_color_phrases_name_the_cell_that_holds_the_described_color(grid_game):
    dataset = ColorPhraseSampler(grid_game, "dev", 300).sample_dataset(random.Random(0))
    assert compute_metrics(predict_log_probs(load_listener("l0", grid_game), dataset), dataset.target)["accuracy"] > 0.8


@pytest.mark.ray
@pytest.mark.data("grids")
@pytest.mark.usefixtures("short_evaluations")
def test_finetuning_trains_both_roles(cli):
    run_directory = cli("game=grids", "task=finetune", "learn=both", *FEW_STEPS_ARGUMENTS)
    assert list_trained_roles(run_directory) == ["listener", "speaker"]
