"""The Python API and the command line accept the same settings and give the same results."""

import socket
from pathlib import Path

import pandas as pd
import pytest
from helpers import TEST_DATA_DIRECTORY, load_results

from refgame.agents import RSA, load_listener, load_speaker, pragmatic
from refgame.experiments import RunFolder, crossplay, finetune, fit, play, train
from refgame.games import InputError, read_rounds

COLOR_TABLE = TEST_DATA_DIRECTORY / "one-game.csv"
OBJECT_TABLE = TEST_DATA_DIRECTORY / "negation.csv"
TASK_FUNCTIONS = {"play": play, "crossplay": crossplay, "fit": fit, "train": train, "finetune": finetune}


def format_arguments(settings, prefix=""):
    """Return the Python keyword arguments `settings` as command-line arguments."""
    arguments = []
    for name, value in settings.items():
        if isinstance(value, dict):
            arguments += format_arguments(value, f"{name}.")
        else:
            text = f"[{','.join(value)}]" if isinstance(value, list) else value
            arguments.append(f"{prefix}{name.replace('ray_', 'ray.')}={text}")
    return arguments


def assert_same_unused_setting_error(cli, task, game, settings, unused_key):
    """Assert that both interfaces reject `unused_key` with the same error and leave no files. Return the error line."""
    with pytest.raises(InputError, match=f"{unused_key} has no effect") as error, RunFolder("python") as run_folder:
        TASK_FUNCTIONS[task](game, folder=run_folder, **settings)
    error_line = cli.capture_error(f"task={task}", f"game={game}", *format_arguments(settings))
    assert error_line == f"error: {error.value}"
    assert list(Path().iterdir()) == []
    return error_line


@pytest.mark.slow
def test_play_accepts_game_settings_float_episodes_and_all_rsa_forms(cli):
    arguments = "episodes=1e2 context_size=4 speaker=s0 listener=l2 rsa.alpha=3 rsa.sets=1 judges=false"
    expected = load_results(cli(*arguments.split()))
    for rsa in (RSA(alpha=3, sets=1), {"alpha": 3, "listener": {"sets": 1}}, {"listener.alpha": 3, "sets": 1}):
        actual = play("colors", "s0", "l2", episodes=1e2, context_size=4, rsa=rsa, judges=False)
        assert actual["episodes"] == 100
        assert actual["perplexity"] == expected["perplexity"]


def test_rounds_accepts_path_data_frame_and_loaded_rounds(cli, colors):
    path = TEST_DATA_DIRECTORY / "uneven-rounds.csv"
    expected = load_results(cli(f"rounds={path}", "speaker=human", "listener=l0", "judges=false"))
    for rounds in (path, str(path), pd.read_csv(path), read_rounds(colors, path)):
        actual = play(colors, "human", "l0", rounds=rounds, judges=False)
        assert actual["perplexity"] == expected["perplexity"]


@pytest.mark.slow
@pytest.mark.data("colors")
def test_human_agents_replay_the_corpus(colors):
    results = crossplay(colors, ["human"], ["human"], split="test", judges=False)
    assert results["episodes"] == 15_659
    assert round(results["matrix"]["human"]["human"], 4) == 0.9107


def test_split_applies_to_game_instance(images):
    def compute_perplexity(game, **settings):
        return play(game, "s0", "l0", episodes=50, judges=False, **settings)["perplexity"]

    expected = compute_perplexity("images", split="test")
    assert compute_perplexity(images, split="test") == expected
    assert compute_perplexity(images) != expected


@pytest.mark.parametrize(
    ("task", "game", "settings", "unused_key"),
    [
        ("play", "colors", {"speaker": "human", "listener": "l0", "rounds": COLOR_TABLE, "max_words": 2}, "max_words"),
        ("fit", "colors", {"listener": "l0", "rounds": COLOR_TABLE, "max_words": 2}, "max_words"),
        ("play", "objects", {"rounds": OBJECT_TABLE, "zipf": 2}, "zipf"),
        ("fit", "objects", {"rounds": OBJECT_TABLE, "zipf": 2}, "zipf"),
        ("fit", "objects", {"rounds": OBJECT_TABLE, "fit": ["alpha"], "rsa": {"alpha": 2}}, "rsa.alpha"),
        ("fit", "objects", {"fit": ["cost"], "rsa": {"speaker.cost": 2}}, "rsa.speaker.cost"),
        ("crossplay", "colors", {"rounds": COLOR_TABLE, "context_size": 4}, "context_size"),
        ("play", "colors", {"split": "test"}, "split"),
        ("train", "colors", {"context_size": 4}, "context_size"),
        ("train", "colors", {"encoder": "some/model"}, "encoder"),
        ("finetune", "tangrams", {"classic": True}, "classic"),
    ],
)
def test_python_and_cli_reject_unused_setting_with_same_error(cli, task, game, settings, unused_key):
    assert_same_unused_setting_error(cli, task, game, settings, unused_key)


def test_python_and_cli_reject_ray_address_without_workers(cli):
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        settings = {"ray_address": f"127.0.0.1:{server_socket.getsockname()[1]}"}
        error_line = assert_same_unused_setting_error(cli, "play", "colors", settings, "ray.address")
    assert "without workers" in error_line


def test_play_rejects_agents_of_image_game_in_color_game(colors, images):
    s0 = load_speaker("s0", images)
    l0 = load_listener("l0", images)
    s1 = pragmatic(l0, 1, s0, 1)
    for speaker, listener in [(s0, "l0"), ("s0", l0), (s1, "l0")]:
        with pytest.raises(InputError, match="game=images, not game=colors"):
            play(colors, speaker, listener)


@pytest.mark.parametrize("listener_name", ["contrast", "le", "best"])
def test_play_rejects_listener_of_color_game_in_image_game(colors, images, listener_name):
    listener = load_listener(listener_name, colors)
    with pytest.raises(InputError, match="game=colors, not game=images"):
        play(images, "s0", listener)
