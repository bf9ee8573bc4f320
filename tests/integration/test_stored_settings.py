"""`folder=` takes a path or a `RunFolder`, and a Python call stores the settings of the equivalent command."""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import load_episodes, load_results

from refgame.agents import RSA, load_speaker
from refgame.experiments import RunFolder, crossplay, finetune, fit, play, train
from refgame.experiments.supervised.settings import TrainSettings
from refgame.experiments.task_call import build_stored_settings
from refgame.games import InputError, load_game

FINETUNE_SETTINGS = {"pretrained": False, "episodes": 64, "contexts": 16, "lr": 1}


def load_stored_settings(run_directory):
    return json.loads(Path(run_directory, "settings.json").read_text())


@pytest.mark.slow
@pytest.mark.usefixtures("french_corpus", "short_evaluations")
@pytest.mark.parametrize(
    ("task_function", "game", "settings", "arguments"),
    [
        (
            play,
            "objects",
            {"speaker": "s1", "episodes": 5, "rsa": RSA(alpha=2), "attributes": (2, 3)},
            "speaker=s1 episodes=5 rsa.alpha=2 attributes=[2,3]",
        ),
        (
            crossplay,
            "objects",
            {"speakers": ["s0", "s1"], "episodes": 5, "rsa": {"listener": {"alpha": 3}}, "judges": False},
            "speakers=[s0,s1] episodes=5 rsa.listener.alpha=3 judges=false",
        ),
        (fit, "colors", {"speaker": "s0", "rounds": "french.csv"}, "speaker=s0 rounds=french.csv"),
        (train, "colors", {"corpus": Path("french.csv"), "epochs": 1}, "corpus=french.csv epochs=1"),
        pytest.param(
            finetune,
            "objects",
            FINETUNE_SETTINGS,
            "pretrained=false episodes=64 contexts=16 lr=1",
            marks=pytest.mark.ray,
        ),
    ],
    ids=["play", "crossplay", "fit", "train", "finetune"],
)
def test_python_stores_the_settings_of_the_equivalent_command(cli, task_function, game, settings, arguments):
    cli(f"task={task_function.__name__}", f"game={game}", *shlex.split(arguments), "out=run")
    expected_settings = load_stored_settings("run")

    shutil.rmtree("run")
    results = task_function(game, folder="run", **settings)
    assert load_stored_settings("run") == expected_settings
    assert load_results("run").keys() == {"format", *results}

    shutil.rmtree("run")
    with RunFolder("run") as run_folder:
        task_function(game, folder=run_folder, **settings)
    assert load_stored_settings("run") == expected_settings
    assert not Path("run/results.json").exists()


def test_path_of_existing_run_is_rejected(tmp_path):
    play("objects", folder=tmp_path, episodes=5)
    stored_settings = load_stored_settings(tmp_path)
    with pytest.raises(InputError, match="is not empty"):
        play("objects", folder=tmp_path, episodes=7)
    assert load_stored_settings(tmp_path) == stored_settings
    assert len(load_episodes(tmp_path)) == 5


def test_interrupted_run_in_path_resumes_through_run_folder(tmp_path, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("refgame.experiments.evaluation.play.build_play_results", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            play("objects", folder=tmp_path, episodes=5)
    assert not (tmp_path / "results.json").exists()

    with RunFolder(tmp_path, resume=True) as run_folder:
        run_folder.finish(play("objects", folder=run_folder, episodes=5))
    assert load_results(tmp_path)["episodes"] == 5
    assert len(load_episodes(tmp_path)) == 5


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_finetune_resumes_path(tmp_path):
    finetune("objects", tmp_path, **FINETUNE_SETTINGS)
    finetune("objects", tmp_path, resume=True, **FINETUNE_SETTINGS | {"episodes": 128})
    assert load_stored_settings(tmp_path)["settings"]["episodes"] == 128


def test_settings_of_run_folder_take_precedence(tmp_path):
    with RunFolder(tmp_path, {"note": "pilot", "command": "python pilot.py"}) as run_folder:
        play("objects", folder=run_folder, episodes=5)
    settings = load_stored_settings(tmp_path)["settings"]
    assert settings["note"] == "pilot"
    assert settings["command"] == "python pilot.py"
    assert settings["episodes"] == 5


def test_objects_are_stored_by_name(tmp_path):
    game = load_game("colors")
    speaker = load_speaker("s1", game)
    rounds = pd.DataFrame({"target": ["red"], "distractor1": ["blue"]})
    play(game, speaker, "l0", tmp_path, rounds=rounds, judges=False)
    command = load_stored_settings(tmp_path)["settings"]["command"]
    assert command.endswith("game=colors speaker=PragmaticSpeaker listener=l0 rounds=DataFrame judges=False")


@pytest.mark.slow
@pytest.mark.usefixtures("french_corpus")
def test_origin_of_trained_agent_has_no_absolute_path(tmp_path):
    train("colors", tmp_path / "run", corpus=tmp_path / "french.csv", epochs=1, data=tmp_path)
    metadata_text = (tmp_path / "run" / "listener.json").read_text()
    assert json.loads(metadata_text)["origin"]["command"] == "refgame task=train game=colors corpus=french.csv epochs=1"
    assert str(tmp_path) not in metadata_text


def test_stored_command_omits_directories_and_credentials(colors, tmp_path):
    overrides = {"partners": [f"l1@{tmp_path}/l0"], "files": {"cache": tmp_path / "cache"}, "api_key": "abc"}
    command = build_stored_settings(colors, TrainSettings(), overrides, None)["command"]
    assert shlex.split(command) == ["refgame", "partners=[l1@l0]", "files={'cache': 'cache'}"]
