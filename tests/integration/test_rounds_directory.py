"""`rounds=` takes a run's directory for its `episodes.jsonl`."""

import pytest
from helpers import count_different_episodes, load_episodes

from refgame.experiments import play
from refgame.games import InputError


@pytest.fixture
def run_directory(tmp_path):
    play("objects", "s1", "l0", tmp_path / "first", episodes=20)
    return tmp_path / "first"


def test_python_replays_run_directory(run_directory, tmp_path):
    play("objects", "human", "l0", tmp_path / "directory", rounds=run_directory)
    play("objects", "human", "l0", tmp_path / "file", rounds=run_directory / "episodes.jsonl")
    assert count_different_episodes(load_episodes(tmp_path / "directory"), load_episodes(tmp_path / "file")) == 0


@pytest.mark.slow
def test_cli_replays_run_directory(cli, run_directory):
    replay_directory = cli("game=objects", "speaker=human", "listener=l0", f"rounds={run_directory}")
    expected_messages = [episode["message"] for episode in load_episodes(run_directory)]
    assert [episode["message"] for episode in load_episodes(replay_directory)] == expected_messages


def test_directory_without_episodes_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"episodes\.jsonl"):
        play("objects", rounds=tmp_path)
