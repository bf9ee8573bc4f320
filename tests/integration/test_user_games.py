"""Games that users write work in every task."""

import math
import re

import gymnasium
import numpy as np
import pytest
import torch
from fakes import UnpicklableNumberGame, VariableContextSizeGame
from helpers import REPOSITORY_ROOT, load_episodes, load_results

import refgame.envs  # noqa: F401
from examples.faces import Faces
from refgame.agents import load_speaker
from refgame.app.notebook import play_episodes
from refgame.experiments import crossplay, play
from refgame.games import ColorGame, Context, Game, InputError, Kit, check_game, load_game

FACES_ARGUMENT = "game=examples.faces.Faces"


def test_manual_contains_the_tested_example():
    _, _, class_source = (REPOSITORY_ROOT / "examples" / "faces.py").read_text().partition("\n\n\n")
    assert "class Faces" in class_source
    assert class_source in (REPOSITORY_ROOT / "docs" / "your-own-game.md").read_text()


def test_annotations_may_name_types_that_are_undefined_at_run_time():
    class AnnotatedGame(Faces):
        def __init__(self, mood: Mood = None):  # noqa: F821
            pass

    class AnnotatedListener:
        def __init__(self, mood: Mood = None):  # noqa: F821
            pass

        def listen(self, candidates: Sequence[Face], message: str):  # noqa: F821
            return [1, 0, 0]

    assert 0.2 < play(AnnotatedGame, "s0", AnnotatedListener, episodes=200, mood="glad")["success"] < 0.45


def test_default_crossplay_improves_with_rsa_depth():
    matrix = crossplay(Faces, episodes=600)["matrix"]
    assert 0.45 < matrix["s0"]["l0"] < matrix["s1"]["l0"] < matrix["s1"]["l2"]


def test_report_shows_the_candidate_names(cli):
    run_directory = cli(FACES_ARGUMENT, "episodes=20")
    candidate_name = load_episodes(run_directory)[0]["context"][0]
    assert candidate_name in (run_directory / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.ray
def test_networks_train_on_recorded_episodes_and_fine_tune(cli, short_evaluations):
    cli(FACES_ARGUMENT, "speaker=s0", "listener=l0", "episodes=1500", "out=corpus")
    for model in ("l0", "s0"):
        cli(
            FACES_ARGUMENT,
            "task=train",
            f"model={model}",
            "corpus=corpus/episodes.jsonl",
            "epochs=5",
            f"out=my/{model}",
        )
    assert re.search("game=Faces.*game=colors", cli.capture_error("listener=my/l0"))

    agent_arguments = ["speakers=[s0,s1@my/l0]", "listeners=[l0,my/l0,l1@my/s0]", "rsa.proposer=my/s0"]
    matrix = load_results(cli(FACES_ARGUMENT, "task=crossplay", *agent_arguments, "episodes=600"))["matrix"]
    assert min(matrix["s0"].values()) > 0.45  # chance is 1/3
    assert matrix["s1@my/l0"]["l0"] > 0.6

    results = load_results(cli(FACES_ARGUMENT, "task=finetune", "speaker=my/s0", "episodes=2048", "out=finetuned"))
    assert math.isfinite(results["success"])
    game = load_game(Faces)
    initial_weights = torch.nn.utils.parameters_to_vector(load_speaker("my/s0", game).parameters())
    finetuned_weights = torch.nn.utils.parameters_to_vector(load_speaker("finetuned", game).parameters())
    assert finetuned_weights.isfinite().all()
    assert not torch.equal(finetuned_weights, initial_weights)


@pytest.mark.slow
@pytest.mark.ray
def test_emergent_agent_gets_its_training_partner_and_no_literal_default(cli, short_evaluations):
    language_arguments = ["pretrained=false", "vocab_size=8", "max_words=1"]
    results = load_results(cli(FACES_ARGUMENT, "task=finetune", *language_arguments, "episodes=2048", "out=emergent"))
    assert results["before"]["success"] < 0.45

    expected_episodes = load_episodes(cli(FACES_ARGUMENT, "speaker=emergent", "listener=emergent", "episodes=50"))
    for role in ("speaker", "listener"):
        assert load_episodes(cli(FACES_ARGUMENT, f"{role}=emergent", "episodes=50")) == expected_episodes
    literal_results = load_results(cli(FACES_ARGUMENT, "speaker=emergent", "listener=l0", "episodes=50"))
    assert literal_results["unknown_messages"] == 50
    assert "partners=" in cli.capture_error(FACES_ARGUMENT, "task=finetune", "speaker=emergent")
    assert gymnasium.make("refgame/Speaker-v0", game=Faces, partner="emergent").unwrapped.words[1] == "w0"


@pytest.mark.slow
def test_listener_learns_from_unscaled_features_and_notes_changed_game_settings(cli):
    game_argument = "game=fakes.UnscaledFeatureGame"
    cli(game_argument, "speaker=s0", "episodes=1000", "out=corpus")
    cli(game_argument, "task=train", "corpus=corpus/episodes.jsonl", "epochs=8", "out=l0")
    assert load_results(cli(game_argument, "speaker=s0", "listener=./l0", "episodes=200"))["success"] > 0.9

    cli(game_argument, "attributes=5", "speaker=s0", "listener=./l0", "episodes=20")
    assert "./l0 learned this game with the settings {}" in cli.stdout


def test_split_selects_the_games_held_out_candidates():
    episodes = play_episodes("fakes.UnscaledFeatureGame", split="test", episodes=30)
    assert set(episodes["context"].explode()) == {"item6", "item7", "item8"}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (f"{FACES_ARGUMENT} task=reproduce", "game=Faces .*published tables"),
        (f"{FACES_ARGUMENT} task=compare", "game=Faces has no human corpus"),
        (f"{FACES_ARGUMENT} task=train", "game=Faces .*corpus"),
        (f"{FACES_ARGUMENT} task=finetune", "speaker .*base network"),
        (f"{FACES_ARGUMENT} context_size=4", f"context_size has no effect on {FACES_ARGUMENT}"),
        ("game=fakes.UnpicklableNumberGame task=finetune pretrained=false", r"features\(candidate\)"),
        ("game=fakes.UnpicklableNumberGame higest=9", r"did you mean highest\?"),
        ("game=fakes.FailingListener", r"FailingListener .*deal\(rng\)"),
    ],
)
def test_unsupported_task_or_setting_is_rejected(cli, arguments, expected_message):
    assert re.search(expected_message, cli.capture_error(*arguments.split()))


def test_constructor_parameters_are_settings_and_names_are_escaped_in_the_report(cli):
    run_directory = cli("game=fakes.UnpicklableNumberGame", "highest=5", "episodes=50")
    names = {name for episode in load_episodes(run_directory) for name in episode["context"]}
    assert names == {"<0>", "<1>", "<2>", "<3>", "<4>"}
    assert load_results(run_directory)["success"] == 1
    assert "&lt;3&gt;" in (run_directory / "report.html").read_text()


def test_unpicklable_game_instance_plays():
    assert play(UnpicklableNumberGame(highest=6), "random", "l0", episodes=20)["episodes"] == 20


@pytest.mark.slow
def test_context_size_may_vary_between_rounds(cli):
    run_directory = cli("game=fakes.VariableContextSizeGame", "speaker=s0", "listener=random", "episodes=3000")
    contexts = [episode["context"] for episode in load_episodes(run_directory)]
    context_sizes = [len(context) for context in contexts]
    assert [len(set(context)) for context in contexts] == context_sizes
    assert set(context_sizes) == {2, 3, 4, 5}
    assert load_results(run_directory)["success"] == pytest.approx(np.mean(1 / np.array(context_sizes)), abs=0.03)


def test_environment_rejects_a_variable_context_size():
    with pytest.raises(InputError, match="number of candidates"):
        gymnasium.make("refgame/Listener-v0", game=VariableContextSizeGame)


@pytest.mark.slow
def test_subclass_of_a_builtin_game_inherits_its_agents_and_judges():
    class CloseColorGame(ColorGame):
        def draw(self, condition, dice):
            return super().draw(torch.full_like(condition, self.conditions.index("close")), dice)

    subclass_results = play(CloseColorGame, "s0", "l0", episodes=1000)
    default_results = play("colors", "s0", "l0", episodes=1000)
    assert subclass_results["judged_success"] < default_results["judged_success"] - 0.05


def test_game_subclass_may_sample_tensors():
    names = [f"h{height}" for height in range(9)]

    class HeightGame(Game):
        def __init__(self):
            super().__init__(context_size=2)

        def draw(self, condition, dice):
            ids = dice.sample_permutation(len(names))[:, :2]
            return Context(ids[..., None].float(), ids, names)

        def make_context(self, candidates):
            ids = torch.tensor([[names.index(name) for name in row] for row in candidates])
            return Context(ids[..., None].float(), ids, names)

    check_game(HeightGame)
    assert play(HeightGame, "s1", "l2", episodes=50)["success"] == 1


def test_kit_declares_speakers_judges_and_rsa_defaults():
    class HatSpeaker:
        def speak(self, candidates, target):
            return "hat"

    class FacesWithKit(Faces):
        kit = Kit(
            speakers={"constant": lambda game: HatSpeaker()},
            judges={"guessing": lambda game: "random"},
            rsa={"alpha": 0.0},
        )

    pairs = crossplay(FacesWithKit, ["constant", "s1"], ["l0"], episodes=900, decoding="sample")["pairs"]
    assert pairs["constant"]["l0"]["language"]["common_messages"] == {"hat": 900}
    assert pairs["constant"]["l0"]["judges"]["guessing"] == pytest.approx(1 / 3, abs=0.06)
    literal_success = play(Faces, "s0", "l0", episodes=900)["success"]
    assert pairs["s1"]["l0"]["success"] == pytest.approx(literal_success, abs=0.06)  # S1 equals S0 at alpha=0
