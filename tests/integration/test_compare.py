"""`task=compare` for the image game and a user's game. The colour game's is in `test_resume_training.py`."""

from pathlib import Path

import numpy as np
import pytest
from helpers import load_results, make_dice

from examples.faces import Faces
from refgame.experiments.supervised.maximum_likelihood import train_supervised
from refgame.games import load_game
from refgame.utils.io import read_json


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.data("visa")
@pytest.mark.usefixtures("short_evaluations", "single_process")
def test_all_image_arms_have_the_same_judge(cli, monkeypatch):
    monkeypatch.setattr("refgame.experiments.papers.replicate._EVALUATION_ROUND_COUNT", 300)
    monkeypatch.setattr("refgame.baselines.images.training._STEPS_PER_EPOCH", 10)
    results = load_results(cli("game=images", "task=compare", "seeds=1", "episodes=2048"))

    metrics_by_arm = {arm["arm"]: arm["best"] for arm in results["arms"]}
    assert [list(metrics["judges"]) for metrics in metrics_by_arm.values()] == [["siglip"]] * 6
    assert metrics_by_arm["attribute classifier + S1"]["partner"]["mean"] > 0.6  # chance is 0.5


@pytest.fixture
def faces_corpus(cli):
    """The argument `corpus=FILE` for 400 rounds of `Faces`, in which the message is the target's name."""
    game = Faces()
    rng = np.random.default_rng(0)
    rows = [[*candidates, candidates[0]] for candidates in (game.deal(rng) for _ in range(400))]
    Path("faces.csv").write_text("\n".join(map(",".join, [["target", "distractor1", "distractor2", "message"], *rows])))
    return "corpus=faces.csv"


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations", "single_process")
def test_a_users_model_is_compared_on_a_users_game(cli, monkeypatch, faces_corpus):
    monkeypatch.setattr("refgame.experiments.papers.replicate._EVALUATION_ROUND_COUNT", 300)
    trainings = []

    def record_training(agent, train, config, *arguments):
        trainings.append((len(train), config.epochs == 30, config.keep))
        train_supervised(agent, train, config, *arguments)

    monkeypatch.setattr("refgame.experiments.supervised.recipes.train_supervised", record_training)
    arguments = ["task=compare", "game=examples.faces.Faces", faces_corpus, "seeds=1", "shares=[0.5]", "episodes=2048"]
    run_directory = cli(
        *arguments, "model=examples.transformer_speaker.TransformerSpeaker", "train.epochs=30", "finetune.lr=0.0003"
    )

    results = load_results(run_directory)
    success_by_arm = {arm["arm"]: arm["best"]["judges"]["held-out"]["mean"] for arm in results["arms"]}
    assert list(success_by_arm) == [
        "supervised",
        "supervised + S1",
        "fine-tuned",
        "fine-tuned, no tie",
        "success alone",
    ]
    assert success_by_arm["supervised"] > 0.6
    assert success_by_arm["success alone"] < 0.45  # the judge does not know its words
    assert "40 dev rounds" in results["notes"][-1]
    assert trainings == [(160, True, "last"), (160, False, "last")]  # half of the train split
    assert "TransformerSpeaker" in read_json(run_directory / "seed0" / "tuned-0.5" / "speaker.json")["architecture"]


def test_compare_refuses_a_model_that_is_not_a_class(cli, faces_corpus):
    assert "model=best" in cli.capture_error("task=compare", "game=examples.faces.Faces", faces_corpus, "model=best")


def test_compare_refuses_a_corpus_that_trains_on_test_candidates(cli):
    game = load_game("objects", split="test")
    rows = [",".join([*names, "it"]) for names in game.names(game.deal(make_dice(30)).context)]
    Path("objects.csv").write_text("\n".join(["target,distractor1,distractor2,message", *rows]))
    assert "test split" in cli.capture_error("task=compare", "game=objects", "corpus=objects.csv")
