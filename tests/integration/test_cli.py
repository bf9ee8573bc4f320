"""Whole commands: their outputs, argument syntax, sweeps and recovery from a full disk."""

import errno
import json
import shutil
from pathlib import Path

import pytest
from helpers import load_episodes, load_results, run_python
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from refgame.agents.serialization import WEIGHTS_DIRECTORY

QUICK_ARGUMENTS = ("speaker=s0", "episodes=50", "judges=false")
FILE_SIZE_LIMIT_SCRIPT = """
import resource, runpy, signal, sys
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
sys.stderr = sys.stdout
try:
    runpy.run_path("run.py", run_name="__main__")
except SystemExit:
    pass
"""


def get_tensorboard_tags(run_directory):
    return EventAccumulator(str(run_directory)).Reload().Tags()


def get_messages(episodes):
    return [episode["message"] for episode in episodes]


def test_main_job_writes_all_outputs_without_data(cli, monkeypatch):
    monkeypatch.delenv("REFGAME_DATA", raising=False)
    run_directory = cli("game=colors", "speaker=s1", "listener=l2", "episodes=200")

    results = load_results(run_directory)
    episodes = load_episodes(run_directory)
    success_count = sum(episode["choice"] == episode["target"] for episode in episodes)
    word_count = sum(len(episode["message"].split()) for episode in episodes)
    assert results["format"] == 1
    assert results["episodes"] == 200
    assert len(episodes) == 200
    assert results["success"] == success_count / 200
    assert results["success"] > 0.95
    assert results["ci95"][0] < results["success"] <= results["ci95"][1]
    assert 1 < results["perplexity"] < 1.3
    assert list(results["by_condition"]) == ["far", "split", "close"]
    assert len(results["judges"]) == 3
    assert results["words"] == pytest.approx(word_count / 200, abs=0.05)
    for episode in episodes:
        assert sum(episode["probabilities"]) == pytest.approx(1, abs=1e-4)

    stored_settings = json.loads((run_directory / "settings.json").read_text())
    assert stored_settings["settings"]["rsa.listener"]["alpha"] == 0.544
    assert "torch" in stored_settings["versions"]

    tags = get_tensorboard_tags(run_directory)
    assert "success" in tags["scalars"]
    assert tags["images"]
    assert tags["histograms"]

    report_html = (run_directory / "report.html").read_text()
    assert "passed over" in report_html
    assert "http" not in report_html


@pytest.mark.parametrize(("speaker", "listener"), [("dan", "dan"), ("s1", "l2")])
def test_image_game_runs_without_data_and_prints_concepts(cli, monkeypatch, speaker, listener):
    monkeypatch.delenv("REFGAME_DATA", raising=False)
    run_directory = cli("game=images", "episodes=300", f"speaker={speaker}", f"listener={listener}")
    results = load_results(run_directory)
    assert results["success"] > 0.9
    assert list(results["judges"]) == ["siglip"]
    assert results["judges"]["siglip"] > 0.6
    assert load_episodes(run_directory)[0]["concepts"][0] in cli.stdout


@pytest.mark.slow
@pytest.mark.data("colors")
def test_human_replay_matches_published_success(cli):
    results = load_results(cli("speaker=human", "listener=human", "split=dev"))
    assert results["episodes"] == 15_670
    assert round(100 * results["success"], 2) == 90.40
    assert results["judges"] == {}


@pytest.mark.slow
def test_episodes_do_not_depend_on_hash_seed(tmp_path):
    for hash_seed in ("1", "2"):
        run_python("run.py", "episodes=30", "decoding=sample", f"out={tmp_path / hash_seed}", PYTHONHASHSEED=hash_seed)
    assert load_episodes(tmp_path / "1") == load_episodes(tmp_path / "2")


@pytest.mark.parametrize("output_directory", ["my runs/essai (é)", "007", "a,b=${c}", "it's"])
def test_paths_need_no_hydra_quoting(cli, output_directory):
    Path("données.csv").write_text("target,distractor1\nred,blue\n")
    run_directory = cli("rounds=données.csv", "listener=L2", "GAME=Colors", "judges=false", f"out={output_directory}")
    assert load_results(run_directory)["episodes"] == 1


@pytest.mark.slow
def test_rsa_settings_apply_per_role(cli):
    arguments = ["episodes=100", "judges=false"]
    default_episodes = load_episodes(cli(*arguments))
    high_cost_episodes = load_episodes(cli(*arguments, "rsa.speaker.cost=1"))
    high_alpha_episodes = load_episodes(cli(*arguments, "rsa.listener.alpha=5"))

    default_character_count = sum(map(len, get_messages(default_episodes)))
    high_cost_character_count = sum(map(len, get_messages(high_cost_episodes)))
    assert high_cost_character_count < 0.8 * default_character_count
    assert get_messages(high_alpha_episodes) == get_messages(default_episodes)
    assert high_alpha_episodes != default_episodes


def test_finished_run_is_not_overwritten(cli):
    arguments = [*QUICK_ARGUMENTS, "listener=l0", "out=finished"]
    expected = load_results(cli(*arguments))
    assert "out=finished is not empty" in cli.capture_error(*arguments, "seed=1")
    assert load_results("finished") == expected


@pytest.mark.slow
def test_directory_named_like_builtin_agent_requires_explicit_path(cli):
    shutil.copytree(WEIGHTS_DIRECTORY / "colors" / "l0", "best")
    assert "./best" in cli.capture_error("listener=l2@best")

    actual = load_results(cli(*QUICK_ARGUMENTS, "listener=./best"))
    expected = load_results(cli(*QUICK_ARGUMENTS, "listener=l0"))
    assert actual["success"] == expected["success"]


@pytest.mark.slow
def test_sweep_writes_one_subdirectory_per_job(cli):
    sweep_directory = cli("-m", "speaker=s0,random", "listener=l0", "episodes=200", "judges=false")
    assert load_results(sweep_directory / "0")["success"] > 0.8
    assert load_results(sweep_directory / "1")["success"] < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("sweep_argument", ["listener=choice(l0,random)", "listener=choice('l0','random')"])
def test_sweep_accepts_hydra_functions(cli, sweep_argument):
    sweep_directory = cli("-m", "speaker=s0", sweep_argument, "episodes=100", "seed=range(2)", "judges=false")
    successes = [load_results(sweep_directory / str(job_index))["success"] for job_index in range(4)]
    assert min(successes[:2]) > 0.6
    assert max(successes[2:]) <= 0.6


@pytest.mark.slow
def test_sweep_accepts_list_values(cli):
    arguments = ["task=crossplay", "game=objects", "speakers=[s0],[s0,s1]", "attributes=[3,3]", "episodes=9"]
    sweep_directory = cli("-m", *arguments)
    assert list(load_results(sweep_directory / "0")["matrix"]) == ["s0"]
    assert list(load_results(sweep_directory / "1")["matrix"]) == ["s0", "s1"]


@pytest.mark.slow
def test_help_does_not_import_torch():
    script = "import sys; from refgame.app import main; main(); print('torch' in sys.modules)"
    stdout = run_python("-c", script, "--help")
    assert "rsa.alpha" in stdout
    assert stdout.endswith("False\n")


@pytest.mark.slow
def test_crossplay_matches_play_on_same_rounds(cli):
    arguments = ["episodes=200", "decoding=sample"]
    run_directory = cli("task=crossplay", "speakers=[s0,s1@best]", "listeners=[l0,l1]", *arguments)
    results = load_results(run_directory)
    matrix = results["matrix"]
    play_results = load_results(cli("speaker=s0", "listener=l1", *arguments))
    assert matrix["s0"]["l1"] == play_results["success"]

    paired_difference = results["pairs"]["s1@best"]["l0"]["against_first_speaker"]["difference"]
    assert paired_difference == pytest.approx(matrix["s1@best"]["l0"] - matrix["s0"]["l0"])
    assert len(load_episodes(run_directory)) == 800
    assert get_tensorboard_tags(run_directory)["images"] == ["success"]


@pytest.mark.slow
def test_run_resumes_after_exceeding_file_size_limit(cli, tmp_path):
    run_directory = tmp_path / "run"
    arguments = ["speaker=s0", "listener=l0", f"out={run_directory}"]
    assert run_python("-c", FILE_SIZE_LIMIT_SCRIPT, *arguments) == "error: File too large\n"
    assert not (run_directory / "results.json").exists()
    assert not (run_directory / "report.html").exists()

    cli(*arguments, "resume=true")
    assert len(load_episodes(run_directory)) == 3000


@pytest.mark.slow
@pytest.mark.parametrize("write_function", ["evaluation.runner.append_or_truncate", "run_folder.write_json"])
def test_run_resumes_after_disk_full_before_first_block(cli, monkeypatch, write_function):
    def raise_disk_full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    arguments = ["game=objects", "episodes=20"]
    with monkeypatch.context() as patch:
        patch.setattr(f"refgame.experiments.{write_function}", raise_disk_full)
        assert "No space left" in cli.capture_error(*arguments, "out=interrupted")

    actual = load_episodes(cli(*arguments, "out=interrupted", "resume=true"))
    expected = load_episodes(cli(*arguments))
    assert actual == expected
