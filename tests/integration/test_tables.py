"""Commands that take users' tables, chat logs and cross-play records as `rounds=` or `corpus=`."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from helpers import TEST_DATA_DIRECTORY, load_episodes, load_results

from refgame.app.notebook import play_episodes, read_episodes
from refgame.experiments import RunFolder, crossplay, play
from refgame.games import InputError, load_game, read_rounds

SPECIAL_MESSAGES = ["<script>alert(1)</script>", "[bold red]x[/]", "\x1b[2J", "None", "🟦 синий", "=1+1"]
CROSSPLAY_DIRECTORY_NAME = "cross play"  # the space must be quoted in a suggested shell command


@pytest.fixture
def crossplay_matrix(tmp_path):
    """The success matrix of a 2 x 2 cross-play of 30 rounds, recorded in `tmp_path / CROSSPLAY_DIRECTORY_NAME`."""
    with RunFolder(tmp_path / CROSSPLAY_DIRECTORY_NAME) as run_folder:
        return crossplay("objects", ["s0", "random"], ["l0", "random"], run_folder, episodes=30)["matrix"]


def test_markup_in_messages_is_recorded_verbatim_and_escaped_in_output(cli):
    with open("rounds.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["target", "distractor1", "message"])
        writer.writerows(["navy", "red", message] for message in SPECIAL_MESSAGES)

    run_directory = cli("rounds=rounds.csv", "speaker=human", "listener=l0")
    assert [episode["message"] for episode in load_episodes(run_directory)] == SPECIAL_MESSAGES
    assert "[bold red]x[/]" in cli.stdout
    assert "\x1b" not in cli.stdout
    assert "<script>alert" not in (run_directory / "report.html").read_text()


@pytest.mark.parametrize(("listener", "expected_count"), [("l0", 6), ("best", None)])
def test_out_of_distribution_rounds_depend_on_the_listener(colors, listener, expected_count):
    frame = pd.DataFrame({"target": "navy", "distractor1": "red", "message": SPECIAL_MESSAGES})
    results = play(colors, "human", listener, rounds=frame, judges=False)
    assert results.get("rounds_outside_corpus") == expected_count


def test_rounds_with_different_context_sizes_play_in_row_order(colors):
    episodes = play_episodes(colors, "human", "l2", rounds=TEST_DATA_DIRECTORY / "uneven-rounds.csv", judges=False)
    assert [sorted(context) for context in episodes["context"]] == [
        ["#00ff00", "#1e90ff", "#ff0000"],
        ["#0000ff", "#00ff00", "#ff0000"],
        ["#00ff00", "#ff00ff", "#ffff00"],
        ["#ff00ff", "#ffff00"],
    ]
    assert episodes["success"].all()


def test_empty_message_is_rejected_only_if_messages_are_used(cli):
    Path("rounds.csv").write_text("target,distractor1,distractor2,message\n#1e90ff,red,navy,NA\nwhite,#19f,black, \n")
    assert "row 3: message is empty" in cli.capture_error("rounds=rounds.csv", "speaker=human")
    assert "row 3: message is empty" in cli.capture_error("task=train", "corpus=rounds.csv")
    assert play("colors", "s0", "l0", rounds="rounds.csv", judges=False)["episodes"] == 2


def test_conditions_that_differ_in_case_take_the_first_spelling(colors, tmp_path):
    path = tmp_path / "rounds.csv"
    path.write_text("target,distractor1,condition\nred,blue,HighContrast\nblue,red,Highcontrast\n")
    assert list(play(colors, rounds=path, judges=False)["by_condition"]) == ["HighContrast"]


def test_chat_log_plays_every_round_as_rounds_and_one_split_as_a_corpus(colors):
    path = TEST_DATA_DIRECTORY / "chat-log-with-split.csv"
    assert play(colors, "human", "human", rounds=path, judges=False)["episodes"] == 30
    episodes = play_episodes(colors, "human", "l0", corpus=path, split="test", judges=False)
    assert episodes["game"].tolist() == ["g9"] * 3


def test_results_note_the_encoding(colors):
    results = play(colors, "human", "l0", rounds=TEST_DATA_DIRECTORY / "windows-1250.csv", judges=False)
    assert "windows-1250.csv is not UTF-8, and was read as Windows-1250." in results["notes"]


@pytest.mark.skipif(not shutil.which("grep"), reason="no grep on PATH")
@pytest.mark.slow
def test_crossplay_replay_is_rejected_with_a_command_that_selects_one_pair(cli, crossplay_matrix):
    arguments = ["game=objects", "speaker=human", "listener=human"]
    error_line = cli.capture_error(*arguments, f"rounds={CROSSPLAY_DIRECTORY_NAME}/episodes.jsonl")
    assert "4 pairs" in error_line

    suggested_command = re.search("`(.*)`", error_line)[1]
    subprocess.run(suggested_command, shell=True, check=True)
    results = load_results(cli(*arguments, "rounds=pair.jsonl"))
    assert results["episodes"] == 30
    assert results["success"] == crossplay_matrix["s0"]["l0"]


def test_crossplay_data_frame_is_rejected_with_an_expression_that_selects_one_pair(crossplay_matrix, tmp_path):
    episodes = read_episodes(tmp_path / CROSSPLAY_DIRECTORY_NAME)
    expression = "episodes[episodes['pair'].str.join(' ') == 's0 l0']"
    with pytest.raises(InputError, match=re.escape(expression)):
        play("objects", "human", "human", rounds=episodes)
    results = play("objects", "human", "human", rounds=eval(expression))
    assert results["success"] == crossplay_matrix["s0"]["l0"]


@pytest.mark.usefixtures("crossplay_matrix")
def test_crossplay_messages_are_readable_with_a_note(tmp_path):
    rounds = read_rounds(load_game("objects"), tmp_path / CROSSPLAY_DIRECTORY_NAME / "episodes.jsonl")
    assert len(rounds.require_messages()) == 120
    assert rounds.notes == ("These rounds pool the speakers of a cross-play: s0, random.",)
