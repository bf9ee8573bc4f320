"""The files that release 0.2.0 stored still load and resume. See `tests/released/README.md`."""

import csv
import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from helpers import REPOSITORY_ROOT, load_episodes, load_results

from refgame.app.notebook import read_episodes

pytestmark = pytest.mark.usefixtures("release_0_2_0_files")

RELEASE_DIRECTORY = REPOSITORY_ROOT / "tests" / "released" / "0.2.0"
STORED_DIRECTORY = RELEASE_DIRECTORY / "stored"
EXPECTED_DIRECTORY = RELEASE_DIRECTORY / "expected"
COMMANDS = json.loads((RELEASE_DIRECTORY / "commands.json").read_text())
EXPECTED_RESULTS = json.loads((EXPECTED_DIRECTORY / "results.json").read_text())
CHAT_PORT = 28431  # part of the stored cache keys
MIN_AGREEMENT = 0.9  # rounding on another CPU can change a message or a choice
SOURCE_KEYS = ("context", "target", "condition", "round", "repetition", "speaker", "listener", "participant")
METRIC_KEYS = (
    "episodes",
    "success",
    "by_condition",
    "perplexity",
    "words",
    "judges",
    "games",
    "rounds",
    "by_repetition",
    "words_by_repetition",
)
URL_OPENER = build_opener(ProxyHandler({}))  # ignores the proxy variables of the environment


def get_arguments(fixture_name):
    return COMMANDS[fixture_name].split()


def read_records(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def read_curve(path, column):
    return [float(row[column]) for row in csv.DictReader(Path(path).read_text().splitlines())]


def select_columns(records, keys):
    return [{key: record[key] for key in keys if key in record} for record in records]


def assert_same_episodes(run_directory, name, min_agreement=MIN_AGREEMENT):
    """Compare a run's records with `expected/{name}.jsonl`, in the keys that the release wrote."""
    records = load_episodes(run_directory)
    expected_records = read_records(EXPECTED_DIRECTORY / f"{name}.jsonl")
    source_keys = [key for key in SOURCE_KEYS if key in expected_records[0]]
    assert select_columns(records, source_keys) == select_columns(expected_records, source_keys)
    matches = [
        record["message"] == expected["message"]
        and record["choice"] == expected["choice"]
        and record["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)
        for record, expected in zip(records, expected_records, strict=True)
    ]
    assert sum(matches) / len(matches) >= min_agreement


def assert_same_metrics(results, expected_results):
    for key in METRIC_KEYS:
        if expected_results.get(key) is not None:
            assert results[key] == pytest.approx(expected_results[key], rel=1e-3), key


def resume_run(cli, name):
    return cli(*get_arguments(f"stored/{name}"), f"out={name}", "resume=true")


# Seeded episodes and stored agents


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "main",
        "noise",
        "images",
        "objects",
        "faces",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("pictures", "tangrams", "adaptive")),
    ],
)
def test_seed_gives_released_episodes(cli, name):
    run_directory = cli(*get_arguments(f"expected/{name}"))
    assert_same_episodes(run_directory, name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["pair", "population", "feature-pair", "tangram-agents", "picture-pair", "user-listener"]
)
def test_stored_agents_play_released_episodes(cli, name):
    run_directory = cli(*get_arguments(f"expected/{name}"))
    assert_same_episodes(run_directory, name)


# Interrupted runs


@pytest.mark.slow
@pytest.mark.parametrize("name", ["play-dealt", "play-8-games", "play-12-games", "play-repeated"])
def test_interrupted_play_resumes(cli, name):
    stored_bytes = (STORED_DIRECTORY / name / "episodes.jsonl").read_bytes()
    run_directory = resume_run(cli, name)
    assert (run_directory / "episodes.jsonl").read_bytes().startswith(stored_bytes)
    assert_same_episodes(run_directory, name, min_agreement=1)
    assert_same_metrics(load_results(run_directory), EXPECTED_RESULTS[name])


@pytest.mark.slow
def test_resumed_run_of_twelve_games_has_the_interval_of_an_uninterrupted_one(cli):
    resumed_results = load_results(resume_run(cli, "play-12-games"))
    uninterrupted_results = load_results(cli(*get_arguments("stored/play-12-games")))
    assert resumed_results["ci95"] == pytest.approx(uninterrupted_results["ci95"])
    assert resumed_results["guessed_rounds"] is None


def test_resumed_run_of_eight_games_notes_that_its_interval_is_over_rounds(cli):
    resumed_results = load_results(resume_run(cli, "play-8-games"))
    assert resumed_results["interval_over"] == "rounds"
    assert "describe those games alone" in " ".join(resumed_results["notes"])


@pytest.mark.slow
def test_resumed_repeated_game_counts_stored_rounds_in_ruling_out(cli):
    actual = load_results(resume_run(cli, "play-repeated"))["ruling_out"]
    expected = EXPECTED_RESULTS["play-repeated"]["ruling_out"]
    assert actual["by_repetition"] == pytest.approx(expected["by_repetition"])


@pytest.mark.slow
def test_interrupted_crossplay_resumes(cli):
    stored_bytes = (STORED_DIRECTORY / "crossplay" / "episodes.jsonl").read_bytes()
    run_directory = resume_run(cli, "crossplay")
    assert (run_directory / "episodes.jsonl").read_bytes().startswith(stored_bytes)
    assert_same_episodes(run_directory, "crossplay", min_agreement=1)
    assert load_results(run_directory)["matrix"] == EXPECTED_RESULTS["crossplay"]["matrix"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["train-listener", "train-s0"])
def test_interrupted_training_resumes(cli, name):
    """A restart from scratch would give other losses, since the stored run started from sparse weights."""
    run_directory = resume_run(cli, name)
    losses = read_curve(run_directory / "curves.csv", "train/loss")
    assert losses == pytest.approx(read_curve(EXPECTED_DIRECTORY / f"{name}.csv", "train/loss"), rel=1e-3)
    play_directory = cli(*get_arguments(f"expected/{name}"))
    assert_same_episodes(play_directory, name)


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_interrupted_finetuning_resumes(cli):
    stored_curve = read_curve(STORED_DIRECTORY / "finetune" / "curves.csv", "success/validator")
    run_directory = resume_run(cli, "finetune")
    assert read_curve(run_directory / "curves.csv", "success/validator")[: len(stored_curve)] == stored_curve
    play_directory = cli(*get_arguments("expected/finetune"))
    assert_same_episodes(play_directory, "finetune")


# Finished runs


def test_resuming_finished_play_keeps_its_episodes_and_metrics(cli):
    run_directory = resume_run(cli, "finished-play")
    assert (run_directory / "episodes.jsonl").read_bytes() == (
        STORED_DIRECTORY / "finished-play/episodes.jsonl"
    ).read_bytes()
    assert_same_metrics(load_results(run_directory), load_results(STORED_DIRECTORY / "finished-play"))


def test_resuming_finished_training_keeps_its_weights(cli):
    stored_bytes = (STORED_DIRECTORY / "user-listener" / "listener.safetensors").read_bytes()
    run_directory = resume_run(cli, "user-listener")
    assert (run_directory / "listener.safetensors").read_bytes() == stored_bytes
    assert load_results(run_directory)["dev"] == load_results(STORED_DIRECTORY / "user-listener")["dev"]


@pytest.mark.parametrize("resume", [True, False])
def test_fit_gives_released_estimate(cli, resume):
    run_directory = resume_run(cli, "fit") if resume else cli(*get_arguments("stored/fit"))
    results = load_results(run_directory)
    expected_results = load_results(STORED_DIRECTORY / "fit")
    assert results["fitted"] == pytest.approx(expected_results["fitted"], rel=1e-3)
    assert results["log_likelihood"] == pytest.approx(expected_results["log_likelihood"], rel=1e-3)


def test_stored_fit_episodes_give_released_estimate(cli):
    run_directory = cli("task=fit", "game=objects", "speaker=s1", "rounds=fit/episodes.jsonl", "fit=[alpha]")
    assert load_results(run_directory)["fitted"] == pytest.approx(
        load_results(STORED_DIRECTORY / "fit")["fitted"], rel=1e-3
    )


@pytest.mark.parametrize(
    ("name", "game"), [("finished-play", "objects"), ("play-repeated", "objects"), ("play-12-games", "colors")]
)
def test_stored_episodes_replay(cli, name, game):
    def read_outcomes(run_directory):
        return [
            (record["message"], record["context"][record["target"]], record["context"][record["choice"]])
            for record in load_episodes(run_directory)
        ]

    run_directory = cli(f"game={game}", f"rounds={name}/episodes.jsonl", "speaker=human", "listener=human")
    assert read_outcomes(run_directory) == read_outcomes(STORED_DIRECTORY / name)


def test_stored_episodes_load_as_a_data_frame():
    frame = read_episodes("finished-play")
    assert len(frame) == 30
    assert frame["success"].mean() == pytest.approx(load_results(STORED_DIRECTORY / "finished-play")["success"])


# Studies


@contextmanager
def serve_study(name):
    """Run the study's original command in a subprocess, and yield its URL."""
    command = [sys.executable, REPOSITORY_ROOT / "run.py", *get_arguments(f"stored/{name}"), "port=0", f"out={name}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            matches = (re.search(r"http://127\.0\.0\.1:\d+/", line) for line in process.stdout)
            match = next(filter(None, matches), None)
            assert match, f"task=serve out={name} exited without printing its URL"
            yield match[0]
        finally:
            process.terminate()
            process.communicate(timeout=60)


def request_json(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with URL_OPENER.open(Request(url, data, {"Content-Type": "application/json"}), timeout=60) as response:
        return json.load(response)


def answer_remaining_rounds(round_url):
    """Send the requests of a page that stayed open during the restart. Return the steps that were answered."""
    steps = []
    state = request_json(round_url)
    while "done" not in state:
        answer = "blue" if "target" in state else 0
        request_json(round_url, {"step": state["step"], "answer": answer, "milliseconds": 900})
        assert state["step"] not in steps
        steps.append(state["step"])
        state = request_json(round_url)
    return steps


@pytest.mark.slow
@pytest.mark.parametrize(("name", "expected_steps"), [("study-any-seat", [3, 4]), ("study-listeners", [3, 4, 5])])
def test_study_resumes_at_next_round_of_each_participant(name, expected_steps):
    tokens = [participant["token"] for participant in read_records(STORED_DIRECTORY / name / "participants.jsonl")]
    with serve_study(name) as url:
        steps = [answer_remaining_rounds(f"{url}round?game={token}") for token in tokens]
    assert steps == [expected_steps, expected_steps]
    for path in (STORED_DIRECTORY / name).glob("*.jsonl"):
        assert Path(name, path.name).read_bytes().startswith(path.read_bytes()), path.name
    assert_same_episodes(name, name, min_agreement=1)
    results = load_results(name)
    assert results["episodes"] == 8
    assert results["finished"] == 2


# The chat response cache


class RejectingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_error(400, "request not found in the stored response cache")


@pytest.fixture
def rejecting_chat_server(monkeypatch):
    """Listen on `CHAT_PORT`, so that a cache miss fails the run and reaches no other server."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    try:
        server = HTTPServer(("127.0.0.1", CHAT_PORT), RejectingHandler)
    except OSError as error:
        pytest.skip(f"cannot listen on port {CHAT_PORT}: {error}")
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield
        server.shutdown()


@pytest.mark.slow
def test_cached_chat_responses_are_reused(cli, rejecting_chat_server, monkeypatch):
    monkeypatch.setenv("REFGAME_CACHE", str(Path("cache").resolve()))
    run_directory = cli(*get_arguments("expected/chat"))
    assert_same_episodes(run_directory, "chat", min_agreement=1)
    usage = load_results(run_directory)["chat"]
    assert usage["speaker"]["cached_answers"] == 5
    assert usage["listener"]["cached_answers"] == 5
