"""Constants and functions that several test modules use. Fixtures and markers are in `conftest.py`."""

import base64
import csv
import ipaddress
import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import safetensors.torch

from refgame.agents.rollout import RoundBatch
from refgame.app import main
from refgame.games import Dice
from refgame.utils.huggingface import PINNED_REVISIONS

REPOSITORY_ROOT = Path(__file__).parent.parent
TEST_DATA_DIRECTORY = REPOSITORY_ROOT / "tests" / "data"  # small files that are committed
DATA_DIRECTORY = Path(os.environ.get("REFGAME_DATA") or REPOSITORY_ROOT / "no-data").resolve()  # third-party data sets
# Each package imports only from those before it.
PACKAGE_NAMES = ["utils", "games", "agents", "envs", "experiments", "baselines", "app"]
# Arguments of `task=finetune` for `list_trained_roles`. Without weight decay, only a gradient can change a weight.
FEW_STEPS_ARGUMENTS = ("episodes=1024", "contexts=128", "snapshot_every=1", "weight_decay=0", "keep=last")

requires_two_cpus = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two CPUs")


class CliRunner:
    """Runs the `refgame` command in this process. `stdout` holds the output of the last command."""

    def __init__(self, monkeypatch, capsys):
        self.monkeypatch = monkeypatch
        self.capsys = capsys
        self.run_count = 0
        self.stdout = ""

    def __call__(self, *arguments):
        """Run the command with `arguments`, adding `out=` if it is missing, and return the run directory."""
        self.run_count += 1
        output_directory = next((argument[4:] for argument in arguments if argument.startswith("out=")), None)
        if not output_directory:
            output_directory = f"run{self.run_count}"
            arguments = (*arguments, f"out={output_directory}")
        self.monkeypatch.setattr(sys, "argv", ["refgame", *arguments])
        main()
        self.stdout = self.capsys.readouterr().out
        return Path(output_directory).resolve()

    def capture_error(self, *arguments):
        """Run a command that must exit with status 2 and a one-line error, and return that line."""
        self.capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            self(*arguments)
        [error_line] = self.capsys.readouterr().err.splitlines()
        assert exit_info.value.code == 2
        return error_line


def make_dice(count, seed=0):
    """Return the random streams of the first `count` episodes of `seed`."""
    return Dice.for_episodes(seed, range(count))


def run_speaker(game, speaker, rounds, dice, sample=False, count=1):
    """Return `count` messages of `speaker` for each of `rounds`."""
    return RoundBatch(game, rounds, dice).run_speaker(speaker, sample, count)


def run_listener(listener, rounds, messages, dice):
    """Return the result of `RoundBatch.run_listener` for `messages`."""
    return RoundBatch(None, rounds, dice).run_listener(listener, messages)


def skip_without_model(model_id):
    """Skip the current test if the Hugging Face model `model_id` is not cached and cannot be downloaded."""
    if not _can_download(model_id):
        pytest.skip(f"{model_id} is not cached, and could not be downloaded")


@cache
def _can_download(model_id):
    import huggingface_hub

    try:
        for filename in ("config.json", "model.safetensors"):
            huggingface_hub.hf_hub_download(model_id, filename, revision=PINNED_REVISIONS.get(model_id))
    except Exception:  # the exception type depends on how the connection fails
        return False
    return True


def load_episodes(run_directory):
    """Return the records of `episodes.jsonl` in `run_directory`."""
    lines = (Path(run_directory) / "episodes.jsonl").read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def load_results(run_directory):
    """Return the content of `results.json` in `run_directory`."""
    return json.loads((Path(run_directory) / "results.json").read_text())


def load_curves(run_directory):
    """Return the rows of `curves.csv` in `run_directory`, without their empty cells."""
    with (Path(run_directory) / "curves.csv").open() as file:
        return [{tag: float(cell) for tag, cell in row.items() if cell} for row in csv.DictReader(file)]


def list_trained_roles(run_directory, subdirectory=""):
    """Return the roles whose weights differ between the first and last snapshots, and assert that they are finite."""
    first_snapshot, *_, last_snapshot = sorted((run_directory / "snapshots").iterdir(), key=lambda path: int(path.name))
    roles = set()
    for path in (last_snapshot / subdirectory).glob("*.safetensors"):
        first_weights = safetensors.torch.load_file(first_snapshot / subdirectory / path.name)
        for name, tensor in safetensors.torch.load_file(path).items():
            assert tensor.isfinite().all()
            if not tensor.equal(first_weights[name]):
                roles.add(path.stem)
    return sorted(roles)


def count_different_episodes(first_episodes, second_episodes):
    """Return how many pairs of records differ in their context, target, message or choice."""
    keys = ("context", "target", "message", "choice")
    pairs = zip(first_episodes, second_episodes, strict=True)
    return sum(any(first[key] != second[key] for key in keys) for first, second in pairs)


def find_non_loopback_addresses():
    """Return the addresses other than loopback on which this process or its descendants accept TCP connections."""
    import psutil  # Ray vendors it

    children = [child for child in psutil.Process().children(recursive=True) if child.status() != "zombie"]
    sockets = [socket for process in [psutil.Process(), *children] for socket in process.net_connections("tcp")]
    addresses = [ipaddress.ip_address(socket.laddr.ip) for socket in sockets if socket.status == "LISTEN"]
    assert addresses
    return [address for address in addresses if not (getattr(address, "ipv4_mapped", None) or address).is_loopback]


def run_python(*arguments, cwd=REPOSITORY_ROOT, **environment):
    """Run Python with `arguments` and extra `environment` variables, assert that it succeeds, and return its stdout."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout


def join_study(browser_context, url, button_selector="button"):
    """Open a study's welcome page at `url`, click `button_selector`, and return the page."""
    page = browser_context.new_page()
    page.goto(url)
    page.click(button_selector)
    return page


def wait_for_round(page, round_number):
    """Wait until the study `page` shows the round or practice round `round_number`, counted from 1."""
    page.wait_for_selector(f"text=Round {round_number} of")


def choose_candidate(page, round_numbers, candidate_index=0):
    """Click the candidate at `candidate_index` on the study `page`, in each of `round_numbers`."""
    for round_number in round_numbers:
        wait_for_round(page, round_number)
        page.click(f"#candidates button >> nth={candidate_index}", delay=260)  # the page ignores an earlier click


def get_chart_texts(page):
    """Return the text labels of each SVG chart on the report `page`."""
    texts_by_chart = []
    for chart in page.locator(".chart").all():
        svg = base64.b64decode(chart.get_attribute("src").partition(",")[2]).decode()
        texts_by_chart.append([text.strip() for text in re.findall(r">([^<]+)</text>", svg)])
    return texts_by_chart
