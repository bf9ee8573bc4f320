"""Default agents and judges must be compatible with the rounds. An explicit agent plays, and is reported if not."""

import json
import shutil
from pathlib import Path

import pytest
from fakes import OneWordSpeaker
from helpers import load_episodes, load_results

from refgame.agents import save_agent
from refgame.experiments import RunFolder, train

COLORS_BY_CHINESE_TERM = {"红色": "red", "绿色": "lime", "蓝色": "blue", "黄色": "yellow"}


@pytest.fixture(scope="module")
def chinese_directory(tmp_path_factory):
    """A directory with a Chinese `corpus.csv` of 240 rounds, and the runs `l0` and `s0` that were trained on it."""
    directory = tmp_path_factory.mktemp("chinese")
    rows = [
        f"{target},{distractor},{term}\n"
        for term, target in COLORS_BY_CHINESE_TERM.items()
        for distractor in COLORS_BY_CHINESE_TERM.values()
        if distractor != target
    ]
    corpus_path = directory / "corpus.csv"
    corpus_path.write_text("target,distractor1,message\n" + "".join(rows * 20), encoding="utf-8")
    for model, epoch_count in [("l0", 4), ("s0", 15)]:
        with RunFolder(directory / model) as run_folder:
            train("colors", run_folder, model=model, corpus=corpus_path, epochs=epoch_count)
    return directory


@pytest.fixture
def chinese_files(cli, chinese_directory):
    """Copy the content of `chinese_directory` to `zh` in the working directory."""
    shutil.copytree(chinese_directory, "zh")


@pytest.fixture
def unusual_rounds(cli):
    """The argument `rounds=FILE` for three rounds, two of which have colours unlike those of the corpus."""
    Path("rounds.csv").write_text("target,distractor1\nnavy,white\nblack,pink\nred,blue\n")
    return "rounds=rounds.csv"


@pytest.mark.parametrize(
    "arguments", ["speaker=s1@zh/l0", "speaker=human listener=l2@zh/l0 corpus=zh/corpus.csv", "listener=zh/l0"]
)
@pytest.mark.parametrize("has_stored_words", [True, False])
def test_english_speaker_is_not_a_default_for_a_chinese_listener(cli, chinese_files, arguments, has_stored_words):
    if not has_stored_words:  # the format of release 0.1.0
        metadata_path = Path("zh/l0/listener.json")
        metadata = json.loads(metadata_path.read_text(encoding="utf-8"))
        del metadata["origin"]["words"]
        metadata_path.write_text(json.dumps(metadata))
    assert "another language" in cli.capture_error(*arguments.split())


@pytest.mark.slow
def test_chinese_proposer_plays_and_english_judges_are_excluded(cli, chinese_files):
    run_directory = cli("speaker=s1@zh/l0", "listener=zh/l0", "rsa.proposer=zh/s0", "episodes=50")
    assert not any(episode["message"].isascii() for episode in load_episodes(run_directory))

    results = load_results(run_directory)
    assert results["judges"] == {}
    assert results["judged_success"] is None
    assert "no word" in results["judges_left_out"]["quadratic"]
    assert "Left out as judge" in cli.stdout


def test_explicit_listener_plays_and_its_unknown_messages_are_counted(cli, chinese_files):
    results = load_results(cli("rounds=zh/corpus.csv", "speaker=human", "listener=l0"))
    assert results["episodes"] == 240
    assert results["unknown_messages"] == 240
    assert "l0 learned no word of 240" in cli.stdout


def test_default_listener_of_a_speaker_shares_its_language(cli, chinese_files):
    cli("speaker=zh/s0", "episodes=20")
    assert "→ l1@zh/s0" in cli.stdout


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("rounds=zh/corpus.csv speaker=human", "listener="),
        ("task=finetune speaker=zh/s0", "partners="),
        ("task=finetune learn=listener listener=zh/l0", "speaker="),
        ("task=train model=blends corpus=zh/corpus.csv", "no word"),
    ],
)
def test_default_agent_of_another_language_is_rejected(cli, chinese_files, arguments, expected_message):
    assert expected_message in cli.capture_error(*arguments.split())


@pytest.mark.parametrize("game", ["fakes.HexGame", "fakes.NumberGame"])
def test_default_partner_must_know_the_speakers_words(cli, game):
    save_agent(OneWordSpeaker(["red", "green", "twelve"]), "initial")
    assert "partners=" in cli.capture_error("task=finetune", f"game={game}", "speaker=fakes.OneWordSpeaker:initial")


@pytest.mark.slow
def test_out_of_distribution_colors_are_counted_and_exclude_the_judges(cli, unusual_rounds):
    results = load_results(cli(unusual_rounds, "speaker=s0", "listener=best"))
    assert results["judged_success"] is None
    assert len(results["judges_left_out"]) == 3
    assert results["rounds_outside_corpus"] == 2
    assert "s0 never learned from candidates like those in 2" in cli.stdout


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [[], ["listener=l2@examples.rule_listener.NearestName"]])
def test_default_agents_cover_out_of_distribution_colors(cli, unusual_rounds, arguments):
    results = load_results(cli(unusual_rounds, *arguments))
    assert "rounds_outside_corpus" not in results
    assert cli.stdout.startswith("s1@best →")
