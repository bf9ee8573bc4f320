"""`read_rounds` reads a RefBank study in the current schema."""

import csv
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import TEST_DATA_DIRECTORY

from refgame.games import InputError, load_game, read_rounds

MESSAGES = ["a waiter with one leg out", "a monk on his knees", "a diver in the air", "monk", "diver", "waiter"]
CHOICES = [0, 2, 0, 0, 0, 0]


@pytest.fixture(scope="module")
def tangrams():
    return load_game("tangrams")


@pytest.fixture
def study_directory(tmp_path):
    return Path(shutil.copytree(TEST_DATA_DIRECTORY / "refbank-2026", tmp_path / "study"))


def replace_first_occurrence(path, old_bytes, new_bytes):
    path.write_bytes(path.read_bytes().replace(old_bytes, new_bytes, 1))


def test_invalid_byte_is_replaced_and_noted(tangrams, study_directory):
    replace_first_occurrence(study_directory / "messages.csv", b"a waiter", "a café".encode() + b"\xc9waiter")
    rounds = read_rounds(tangrams, study_directory)
    assert rounds.said[0] == "a café\ufffdwaiter with one leg out"
    assert rounds.notes == ("messages.csv is not valid UTF-8 in 1 of its characters (now U+FFFD).",)


@pytest.mark.parametrize(
    ("filename", "old_bytes", "new_bytes", "expected_message"),
    [
        ("trials.csv", b"image_options", b"images", r"trials.csv.* image_options \(or option_set\)"),
        ("trials.csv", b"A;B;C,A", b"A;B;f9,A", "row 2: 'f9'.*KiloGram"),
        ("messages.csv", b"describer", b"speaker", "row 2: role is 'speaker'"),
        ("selections.csv", b"A,2", b"L,2", "row 2: .*selected 'L'"),
    ],
)
def test_invalid_study_is_rejected(tangrams, study_directory, filename, old_bytes, new_bytes, expected_message):
    replace_first_occurrence(study_directory / filename, old_bytes, new_bytes)
    with pytest.raises(InputError, match=expected_message):
        read_rounds(tangrams, study_directory)


def test_study_without_messages_is_rejected(tangrams, study_directory):
    (study_directory / "messages.csv").write_text("text,player_id,role,trial_id\n")
    with pytest.raises(InputError, match="messages.csv.*no messages"):
        read_rounds(tangrams, study_directory)


def test_single_file_of_a_study_is_rejected(tangrams, study_directory):
    with pytest.raises(InputError, match="trials.csv.*RefBank.*directory"):
        read_rounds(tangrams, study_directory / "trials.csv")


@pytest.mark.parametrize(
    ("suffix", "csv_options"),
    [
        (".csv", {"quoting": csv.QUOTE_NONNUMERIC, "na_rep": "NA"}),
        (".csv", {"sep": " ", "quoting": csv.QUOTE_ALL, "index_label": False}),
        (".CSV", {"sep": ";", "encoding": "utf-8-sig", "lineterminator": "\r\n", "index": False}),
        (".txt", {"sep": "\t", "encoding": "utf-16", "index": False}),
        (".xlsx", None),
    ],
)
def test_resaved_study_gives_the_same_rounds(tangrams, study_directory, suffix, csv_options):
    for path in list(study_directory.iterdir()):
        id_type = float if path.stem == "messages" else int  # 1.0 must match 1
        frame = pd.read_csv(path).astype({"trial_id": id_type})
        path.unlink()
        if csv_options:
            frame.to_csv(path.with_suffix(suffix), **csv_options)
        else:
            frame.to_excel(path.with_suffix(suffix))

    rounds = read_rounds(tangrams, study_directory)
    assert rounds.said.tolist() == MESSAGES
    assert rounds.choice.tolist() == CHOICES
