"""Stored runs hold no credentials, and a resumed run never mixes two models or two sets of game settings."""

import numpy as np
import pytest

from refgame.agents import load_listener, load_speaker
from refgame.experiments import RunFolder, play
from refgame.experiments.evaluation.totals import MetricSums
from refgame.experiments.run_folder import require_same_fingerprint
from refgame.experiments.supervised.settings import TrainSettings
from refgame.experiments.task_call import build_stored_settings
from refgame.games import InputError, load_game

API_KEY = "sk-test-0123456789abcdef"


def test_game_credential_is_in_no_file_of_a_run(cli):
    run_directory = cli("game=fakes.KeyedGame", f"api_key={API_KEY}", "episodes=3")
    assert (run_directory / "report.html").exists()
    assert [path.name for path in run_directory.iterdir() if API_KEY.encode() in path.read_bytes()] == []


def test_game_credential_is_not_in_an_agents_origin():
    origin = load_game("fakes.KeyedGame", api_key=API_KEY).provenance.build_origin()
    assert list(origin["settings"]) == ["api_key"]
    assert API_KEY not in str(origin)


def test_fingerprint_with_a_plain_credential_matches_only_that_credential():
    current = load_game("fakes.KeyedGame", api_key=API_KEY).provenance.build_origin()
    require_same_fingerprint(current | {"settings": {"api_key": repr(API_KEY)}}, current)
    with pytest.raises(InputError, match="api_key"):
        require_same_fingerprint(current | {"settings": {"api_key": repr("another")}}, current)


def test_stored_command_omits_the_directories_after_a_class(colors):
    overrides = {"speaker": "s1@my.Network:/home/user/run", "chat.url": "http://localhost:1/v1"}
    command = build_stored_settings(colors, TrainSettings(), overrides, None)["command"]
    assert command == "refgame speaker=s1@my.Network:run chat.url=http://localhost:1/v1"


def test_resume_rejects_a_proposer_with_the_other_rsa_formula(colors, tmp_path):
    def play_with_proposer(deduplicate_alternatives, resume):
        proposer = load_speaker("s0", colors)
        attributes = {"deduplicate_alternatives": deduplicate_alternatives}
        proposer.__class__ = type("SubclassSpeaker", (type(proposer),), attributes)
        listener = load_listener("l2", colors, proposer=proposer)
        with RunFolder(tmp_path / "run", resume=resume) as run_folder:
            play(colors, "s0", listener, run_folder, episodes=2, judges=False)

    play_with_proposer(True, resume=False)
    with pytest.raises(InputError, match="deduplicate_alternatives"):
        play_with_proposer(False, resume=True)


def test_stored_leak_count_survives_blocks_without_one():
    sums = dict.fromkeys(["unknown", "surprisal", "cut", "words"], np.ones(1))
    total = MetricSums(**sums, leaks=np.array([3])) + MetricSums(**sums)
    assert total.leaks.tolist() == [3]
    assert total.cut.tolist() == [2]
