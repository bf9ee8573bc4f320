"""A run that fails or receives a signal keeps its episodes, and `resume=true` completes it."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from fakes import FailingListener
from helpers import REPOSITORY_ROOT, load_episodes, load_results

from refgame.experiments import RunFolder, crossplay, play
from refgame.games import InputError

PLAY_ARGUMENTS = ["speaker=s0", "listener=fakes.FailingListener", "decoding=sample"]
CROSSPLAY_ARGUMENTS = ["task=crossplay", "speakers=[s0]", "listeners=[fakes.FailingListener,l0]"]


def load_comparable_results(run_directory):
    """Return the results in `run_directory` without their throughputs, and with approximate floats."""

    def make_comparable(value):
        if isinstance(value, dict):
            return {key: make_comparable(item) for key, item in value.items() if "per_second" not in key}
        return pytest.approx(value) if isinstance(value, float) else value

    return make_comparable(load_results(run_directory))


def load_choices(run_directory):
    return [episode["choice"] for episode in load_episodes(run_directory)]


def start_command(*arguments, **environment):
    """Start the command in a subprocess, with extra `environment` variables."""
    command = [sys.executable, REPOSITORY_ROOT / "run.py", *arguments]
    return subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.PIPE, text=True)


def wait_until(predicate, process):
    """Poll until `predicate()` is true, and fail if `process` exits first."""
    while not predicate():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("task_arguments", "pair_count"), [(PLAY_ARGUMENTS, 1), (CROSSPLAY_ARGUMENTS, 2)])
def test_run_resumes_after_an_agents_exception(cli, monkeypatch, task_arguments, pair_count):
    arguments = [*task_arguments, "episodes=600"]
    reference_directory = cli(*arguments)
    expected_results = load_comparable_results(reference_directory)

    run_directory = Path("failed")
    arguments.append(f"out={run_directory}")
    monkeypatch.setenv("FAIL_AT", str(FailingListener.call_count + 580))
    with pytest.raises(ConnectionResetError) as error_info:
        cli(*arguments)
    assert error_info.traceback[-1].path.name == "fakes.py"
    assert not (run_directory / "results.json").exists()
    saved_record_count = len(load_episodes(run_directory))
    assert 450 * pair_count < saved_record_count < 580 * pair_count

    assert "resume=true" in cli.capture_error(*arguments)
    assert "seed=0" in cli.capture_error(*arguments, "resume=true", "seed=1")
    assert "original rounds" in cli.capture_error(*arguments, "resume=true", "context_size=4")

    with (run_directory / "episodes.jsonl").open("a") as file:
        file.write('{"context": ["#ff')  # a partial line, as SIGKILL can leave
    expected_call_count = FailingListener.call_count + 600 - saved_record_count // pair_count
    cli(*arguments, "resume=true")
    assert FailingListener.call_count == expected_call_count
    assert load_choices(run_directory) == load_choices(reference_directory)
    assert load_comparable_results(run_directory) == expected_results
    assert not (run_directory / "progress").exists()

    cli(*arguments, "resume=true")  # the run is finished, so this plays nothing
    assert FailingListener.call_count == expected_call_count
    assert load_comparable_results(run_directory) == expected_results


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_episodes_of_a_slow_agent_survive_a_signal(cli, signal_number):
    arguments = [*PLAY_ARGUMENTS, "episodes=200", "judges=false"]
    episodes_path = Path("slow/episodes.jsonl")
    process = start_command(*arguments, "out=slow", SECONDS_A_CALL="0.4")
    wait_until(lambda: episodes_path.exists() and episodes_path.read_text().count("\n") > 2, process)
    assert re.search("out=.*slow.* in use", cli.capture_error(*arguments, "out=slow", "resume=true"))

    process.send_signal(signal_number)
    _, stderr = process.communicate()
    if signal_number == signal.SIGTERM:
        assert process.returncode == 130
        assert stderr.startswith("error: interrupted")
    assert 2 < len(load_episodes("slow")) < 50
    assert load_episodes(cli(*arguments, "out=slow", "resume=true")) == load_episodes(cli(*arguments))


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_finetuning_exits_cleanly_on_sigterm_and_resumes_with_its_original_settings(cli):
    arguments = ["task=finetune", "game=objects", "pretrained=false", "out=stopped"]
    process = start_command(*arguments)
    wait_until(Path("stopped/checkpoint.pt").exists, process)
    process.terminate()
    _, stderr = process.communicate()
    assert process.returncode == 130
    assert stderr.splitlines()[-1].startswith("error: interrupted")
    assert "PC:" not in stderr  # the start of Ray's native stack trace
    assert "Traceback" not in stderr

    assert "original lr=" in cli.capture_error(*arguments, "resume=true", "lr=0.5")
    cli(*arguments, "resume=true", "episodes=2048")
    assert load_results("stopped")["episodes"] == len(load_episodes("stopped"))


def test_resume_rejects_a_directory_without_a_checkpoint(cli):
    assert re.search("missing.* no checkpoint", cli.capture_error("task=finetune", "resume=true", "out=missing"))


def test_resume_rejects_a_changed_proposer(cli):
    arguments = ["speaker=s1", "listener=l0", "episodes=2", "out=run"]
    cli(*arguments, "rsa.proposer=fakes.LongMessageAgent")
    assert "classes" in cli.capture_error(*arguments, "rsa.proposer=fakes.ConstantSpeaker", "resume=true")


def test_resume_rejects_changed_game_settings(cli):
    arguments = ["game=fakes.UnpicklableNumberGame", "episodes=2", "out=run"]
    cli(*arguments, "highest=9")
    assert "'highest': '9'" in cli.capture_error(*arguments, "resume=true")


def test_run_folder_rejects_a_concurrent_run(tmp_path):
    with RunFolder(tmp_path / "run"), pytest.raises(InputError, match="out=.*run.* in use"):
        RunFolder(tmp_path / "run")


def test_run_folder_rejects_a_directory_with_an_unrelated_settings_file(tmp_path):
    (tmp_path / "settings.json").write_text('{"unrelated": 1}')
    with pytest.raises(InputError, match="out=.* not empty"):
        RunFolder(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["settings.json"]


def test_run_folder_rejects_a_second_evaluation_task(colors, tmp_path):
    with RunFolder(tmp_path) as run_folder:
        crossplay(colors, ["s0"], ["l0"], run_folder, episodes=20)
        with pytest.raises(InputError, match="crossplay.*RunFolder"):
            play(colors, "random", "random", run_folder, episodes=20)
    assert len(load_episodes(tmp_path)) == 20
