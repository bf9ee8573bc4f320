"""The stored files of release 0.1.0 still load, and its programs still run. See `tests/released/README.md`."""

import ast
import csv
import json
import runpy
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT, load_episodes, load_results

pytestmark = pytest.mark.usefixtures("release_0_1_0_files")

RELEASED_DIRECTORY = REPOSITORY_ROOT / "tests" / "released"
MIN_AGREEMENT = 0.9  # rounding on another CPU can change a message or a choice, but never a sampled round


def assert_same_episodes(actual_episodes, expected_episodes):
    match_count = 0
    for actual, expected in zip(actual_episodes, expected_episodes, strict=True):
        for key in ("context", "target", "condition"):
            assert actual[key] == expected[key], key
        match_count += (
            actual["message"] == expected["message"]
            and actual["choice"] == expected["choice"]
            and actual["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)
        )
    assert match_count / len(expected_episodes) >= MIN_AGREEMENT


def load_outcomes(run_directory):
    """Return the message, the target and the chosen candidate of each episode in `run_directory`."""
    return [
        (episode["message"], episode["context"][episode["target"]], episode["context"][episode["choice"]])
        for episode in load_episodes(run_directory)
    ]


def read_curve(run_directory, column):
    rows = csv.DictReader(Path(run_directory, "curves.csv").read_text().splitlines())
    return [row[column] for row in rows]


def run_program(name):
    """Run `programs/{name}.py`, and return its global variables."""
    return runpy.run_path(str(RELEASED_DIRECTORY / "programs" / f"{name}.py"))


@pytest.mark.parametrize(
    ("stored_run", "arguments"),
    [
        ("play", "speaker=./speaker listener=./listener decoding=sample"),
        ("images-play", "game=images speaker=./images listener=./images"),
    ],
)
def test_stored_agents_and_album_play_released_episodes(cli, stored_run, arguments):
    run_directory = cli(*arguments.split(), "episodes=20", "judges=false")
    assert_same_episodes(load_episodes(run_directory), load_episodes(stored_run))


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", ["speaker=s1@./listener listener=l1@./speaker", "game=images speaker=s1@./images"]
)
def test_stored_agents_work_as_rsa_bases(cli, arguments):
    run_directory = cli(*arguments.split(), "episodes=20")
    assert load_results(run_directory)["episodes"] == 20


@pytest.mark.parametrize("stored_run", ["play", "study"])
def test_stored_episodes_replay(cli, stored_run):
    run_directory = cli(f"rounds={stored_run}/episodes.jsonl", "speaker=human", "listener=human")
    assert load_outcomes(run_directory) == load_outcomes(stored_run)


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_interrupted_finetuning_resumes(cli):
    stored_curve = read_curve("interrupted", "success/validator")
    arguments = ["task=finetune", "speaker=./speaker", "partners=[./listener]", "max_words=2", "episodes=4096"]
    cli(*arguments, "out=interrupted", "resume=true")
    assert read_curve("interrupted", "step") == ["0", "2048", "4096"]
    assert read_curve("interrupted", "success/validator")[:2] == stored_curve[:2]

    run_directory = cli("speaker=./interrupted", "listener=./listener", "max_words=2", "episodes=50")
    assert load_results(run_directory)["words"] <= 2


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        pytest.param("main", "game=colors speaker=s1 listener=l2 rsa.fluency=0", marks=pytest.mark.slow),
        ("sampled", "speaker=s0 listener=l0 decoding=sample"),
        pytest.param("deep", "speaker=s2 listener=l3 context_size=5", marks=pytest.mark.slow),
        ("images", "game=images"),
        ("attributes", "game=images max_words=3 context_size=4 decoding=sample"),
    ],
)
def test_seed_gives_released_episodes(cli, name, arguments):
    lines = (RELEASED_DIRECTORY / "episodes" / f"{name}.jsonl").read_text().splitlines()
    expected = [json.loads(line) for line in lines]
    actual = load_episodes(cli(*arguments.split(), "episodes=60", "judges=false"))
    assert len(actual) == len(expected)

    # Speakers no longer generate the line break token "~".
    indices = [index for index, episode in enumerate(expected) if "~" not in episode["message"]]
    assert len(indices) > 40
    assert_same_episodes([actual[index] for index in indices], [expected[index] for index in indices])


@pytest.mark.slow
def test_agents_page_prints_success_of_each_judge(capsys):
    run_program("agents")
    expected = {"quadratic": 0.97, "contrast": 0.95, "transformer": 0.97}
    assert ast.literal_eval(capsys.readouterr().out) == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_games_page_steps_both_environments(capsys, monkeypatch):
    monkeypatch.setattr("gymnasium.spaces.MultiDiscrete.sample", lambda space: 0 * space.nvec)  # a fixed action
    variables = run_program("games")
    message_line, success_line = capsys.readouterr().out.splitlines()
    assert message_line == "pinkish grey ['pinkish', 'grey']"
    assert float(success_line) == 369 / 1024  # the fraction of these rounds whose target is at index 0
    assert variables["terminated"]
    assert variables["env"].agents == []


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_finetuning_page_prints_judged_success_and_finishes_its_run(capsys):
    run_program("finetuning")
    success_before, success_after = map(float, capsys.readouterr().out.splitlines()[-1].split())
    assert success_before == pytest.approx(0.85, abs=0.05)
    assert success_after > success_before - 0.02
    assert load_results("runs/short")["judged_success"] == success_after


@pytest.mark.slow
def test_your_own_page_prints_crossplay_matrix(capsys):
    run_program("your_own")
    matrix = ast.literal_eval(capsys.readouterr().out)
    assert list(matrix) == ["mine", "s1"]
    assert matrix["mine"] == pytest.approx({"mine": 0.56, "l0": 0.47}, abs=0.05)
    assert matrix["s1"] == pytest.approx({"mine": 0.48, "l0": 0.66}, abs=0.05)


def test_rule_listener_example_plays_above_chance(cli):
    run_directory = cli("speaker=s0", "listener=rule_listener.NearestName", "episodes=300", "judges=false")
    assert load_results(run_directory)["success"] > 0.55


@pytest.mark.slow
def test_tensor_listener_example_trains_and_plays(cli):
    cli("task=train", "model=tensor_listener.BagOfWords", "corpus=play/episodes.jsonl", "out=trained")
    run_directory = cli("speaker=s0", "listener=tensor_listener.BagOfWords:trained", "episodes=20", "judges=false")
    assert load_results(run_directory)["episodes"] == 20
