"""A report's statements about judges, shared models and noise are true of its run."""

import csv
from pathlib import Path

import pytest
import torch
from helpers import load_results

from refgame.agents import Blend, load_judges, load_listener, save_agent
from refgame.agents.independence import find_dependent_judges
from refgame.experiments import crossplay

FINETUNE_ARGUMENTS = ("task=finetune", "episodes=2048")
USER_LISTENERS_SOURCE = """
class FirstCandidateListener:
    def listen(self, candidates, message):
        return [index == 0 for index in range(len(candidates))]


class UniformListener:
    def listen(self, candidates, message):
        return [1] * len(candidates)
"""


def has_judge_score(stdout, judge_name):
    return f"judge: {judge_name}" in stdout.replace("Left out as judge", "")


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.data("visa")
@pytest.mark.usefixtures("short_evaluations")
def test_judge_that_gives_the_reward_is_excluded(cli):
    run_directory = cli("game=images", *FINETUNE_ARGUMENTS)
    results = load_results(run_directory)
    curve_names = next(csv.reader((run_directory / "curves.csv").read_text().splitlines()))
    assert list(results["judges"]) == ["siglip"]
    assert list(results["before"]["judges"]) == ["siglip"]
    assert "gave the reward" in results["judges_left_out"]["visa"]
    assert "judges/visa" not in curve_names
    assert "with the independent judge siglip" in cli.stdout.splitlines()[0]
    assert not has_judge_score(cli.stdout, "visa")

    play_results = load_results(cli("game=images", f"speaker={run_directory}", "listener=l0", "episodes=50"))
    assert play_results["judged_success"] == play_results["judges"]["siglip"]
    assert "Left out as judge: visa (it rewarded" in cli.stdout
    assert not has_judge_score(cli.stdout, "visa")


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_validator_is_excluded_as_judge_and_shared_name_is_explained(cli, colors):
    save_agent(load_judges(colors)["quadratic"], "copy")
    results = load_results(cli(*FINETUNE_ARGUMENTS, "validator=./copy"))
    assert list(results["judges"]) == ["contrast", "transformer"]
    assert "validator" in results["judges_left_out"]["quadratic"]
    assert "The judge contrast and the partner contrast are two different models" in cli.stdout
    assert "judge: contrast (not the partner)" in cli.stdout


def test_judge_is_recognized_by_weights_inside_a_blend(colors):
    members = [load_listener("l0", colors), load_judges(colors)["transformer"]]
    blend = Blend(members, torch.tensor([0.5, 0.5]))
    assert find_dependent_judges(load_judges(colors), [blend]) == ["transformer"]


def test_judges_are_independent_of_pretrained_listeners(colors):
    listeners = [load_listener(name, colors) for name in ("contrast", "l2", "best")]
    assert find_dependent_judges(load_judges(colors), listeners) == []


@pytest.mark.data("visa")
def test_speaker_built_on_a_judge_is_not_scored_by_it(cli):
    cli("game=images", "speaker=s1@visa", "listener=l2@visa", "episodes=50")
    assert cli.stdout.startswith("The independent judge siglip understands")


@pytest.mark.data("visa")
def test_crossplay_selects_judges_per_speaker(images):
    pairs = crossplay(images, ["s0", "tuned"], ["l0"], episodes=50)["pairs"]
    assert list(pairs["s0"]["l0"]["judges"]) == ["visa", "siglip"]
    assert list(pairs["tuned"]["l0"]["judges"]) == ["siglip"]


@pytest.mark.parametrize(
    ("class_name", "is_same_model"), [("UniformListener", False), ("FirstCandidateListener", True)]
)
def test_same_model_note_appears_only_for_same_user_class(cli, class_name, is_same_model):
    Path("report_listeners.py").write_text(USER_LISTENERS_SOURCE)
    agent_arguments = ["speaker=s1@report_listeners.FirstCandidateListener", f"listener=report_listeners.{class_name}"]
    cli("game=objects", "episodes=20", "rsa.proposer=s0", *agent_arguments)
    assert ("same model" in cli.stdout) == is_same_model


def test_crossplay_headline_names_noise(cli):
    cli("task=crossplay", "game=objects", "noise=0.3", "episodes=20")
    assert "noise=0.3" in cli.stdout.splitlines()[0]
