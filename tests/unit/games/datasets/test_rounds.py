"""`read_rounds` reads a table however it was saved, and names the file and row of an invalid one."""

import csv
import io
import json

import openpyxl
import pytest
from helpers import TEST_DATA_DIRECTORY
from hypothesis import given, settings
from hypothesis import strategies as st

from refgame.games import InputError, read_rounds

HEADER = "target,distractor1,distractor2,message"
VALID_CSV = f"{HEADER}\n#1e90ff,#ff0000,#000080,NA\n#ffffff,#1199ff,#000000,007\n"
CONTEXTS = [["#1e90ff", "#ff0000", "#000080"], ["#ffffff", "#1199ff", "#000000"]]
# The candidates, message, choice, condition and game of the rounds that several files in tests/data/ contain.
PILOT_ROUNDS = [
    (["#1e90ff", "#ff0000", "#00ff00"], "the lighter blue", 0, "easy", "g1"),
    (["#ff0000", "#0000ff", "#00ff00"], "red, like a café wall", 1, "easy", "g2"),
    (["#00ff00", "#ff00ff", "#ffff00"], "green not yellow", 0, "hard", "g3"),
    (["#ffff00", "#ff00ff", "#00ffff"], "yellow", 0, "hard", "g4"),
]
MESSAGES = st.text(st.characters(codec="utf-8", exclude_characters="\r\0\xa0"), max_size=30).map(str.strip)


@pytest.fixture
def read_content(colors, tmp_path):
    """A function that writes text or bytes to a file, and reads it as rounds of the colour game."""

    def write_and_read(content, filename="rounds.csv"):
        path = tmp_path / filename
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rounds(colors, path)

    return write_and_read


@pytest.fixture
def workbook():
    """A workbook with a sheet of notes, and a sheet with a title, `PILOT_ROUNDS` and a row of numeric cells."""
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the pilot"])
    sheet = workbook.create_sheet("rounds")
    sheet.append(["Pilot"])
    sheet.append([])
    sheet.append(["Target", "Distractor 1", "Distractor 2", "message", "choice", "condition", "game"])
    for names, message, choice, condition, game_id in PILOT_ROUNDS:
        sheet.append([*names, message, ["target", "distractor1"][choice], condition, game_id])
    sheet.merge_cells("F4:F5")
    sheet.append([112233, "red", None, 7, "target", "easy", 5])
    return workbook


def convert_to_tuples(game, rounds):
    """Return `rounds` in the format of `PILOT_ROUNDS`."""
    names_by_index = {}
    for indices, same_size_rounds in rounds.even_parts():
        names_by_index.update(zip(indices.tolist(), game.names(same_size_rounds.context), strict=True))
    contexts = [names_by_index[index] for index in range(len(rounds))]
    conditions = [rounds.conditions[index] for index in rounds.condition]
    return list(zip(contexts, rounds.said, rounds.choice.tolist(), conditions, rounds.source["game"], strict=True))


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(VALID_CSV, id="commas"),
        pytest.param(VALID_CSV.replace(",", ";"), id="semicolons"),
        pytest.param(VALID_CSV.replace(",", "\t"), id="tabs"),
        pytest.param(VALID_CSV.replace(",", ", "), id="spaces after commas"),
        pytest.param("\ufeff" + VALID_CSV.replace("\n", "\r\n"), id="BOM and CRLF"),
        pytest.param(VALID_CSV.replace("\n", "\r"), id="CR"),
        pytest.param("\n" + VALID_CSV.replace("\n", "\n,,,\n\n"), id="empty rows"),
        pytest.param(VALID_CSV.replace("\n", ",,\n"), id="empty columns"),
        pytest.param(VALID_CSV + "Total:,,,\n", id="summary row"),
        pytest.param(VALID_CSV.replace("\n#ff", f"\n{HEADER}\n#ff"), id="repeated header"),
        pytest.param(VALID_CSV.replace("target,distractor1", " TARGET ,Distractor 1"), id="header case and spaces"),
        pytest.param(
            "message,distractor2,note,target,distractor1\nNA,navy,x,#1E90FF,RED\n007,black,,White,#19f\n",
            id="column order and colour names",
        ),
        pytest.param(
            f'{HEADER}\n"rgb(30, 144, 255)","hsl(0, 100%, 50%)",navy,NA\n#fff,rgb(17 153 255),#000,007',
            id="CSS functions",
        ),
    ],
)
def test_csv_variants_give_the_same_rounds(colors, read_content, content):
    rounds = read_content(content)
    assert colors.names(rounds.context) == CONTEXTS
    assert rounds.said.tolist() == ["NA", "007"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (VALID_CSV.replace("#000000", "blurple"), "row 3: 'blurple'.*CSS"),
        (VALID_CSV.replace("#000000", "80"), "row 3: '80'.*CSS"),
        (VALID_CSV.replace("#000000", "rgb(300 0 0)"), r"row 3: 'rgb\(300 0 0\)'.*sRGB"),
        (VALID_CSV.replace("#000000", "#00000080"), "row 3: '#00000080'.*opaque"),
        (VALID_CSV.replace("#000000", '"(1, 0, 0)"'), r"row 3: '\(1, 0, 0\)'.*255"),
        (VALID_CSV.replace("#ff0000", ""), "row 2: distractor1 is empty"),
        (VALID_CSV.replace("NA", "blue, not red"), "row 2: .*5 cells"),
        (VALID_CSV.replace("NA", '"blue'), "row 2: .*double quotes.*unbalanced"),
        (VALID_CSV.replace("NA", "x" * 3000), "row 2: .*3,000 characters"),
        (VALID_CSV.replace("distractor2", "dist2"), "'dist2'.* distractor2"),
        (VALID_CSV.replace("distractor2", "2nd distractor"), "'2nd distractor'.* distractor2"),
        (VALID_CSV.replace("distractor2", "distactor2"), "'distactor2'.* distractor2"),
        (VALID_CSV.replace("distractor2", "distracter2"), "distracter2"),
        (VALID_CSV.replace("message", "cond"), "'cond'.* condition"),
        (VALID_CSV.replace("message", "mesage"), "'mesage'.* message"),
        (VALID_CSV.replace("message", "Game ID"), "'Game ID'.* game"),
        (VALID_CSV.replace("target", "traget"), "'traget'.* target"),
        (VALID_CSV.replace("distractor2", "Target"), "two columns.*'target'"),
        (VALID_CSV.replace("target", "colour"), "columns target.*'colour'"),
        (VALID_CSV + "distractor1,target,distractor2,message", "row 4: .*columns.*order"),
        (VALID_CSV.replace("message", "choice").replace("NA", "1"), "row 2: choice is '1'.*number"),
        (VALID_CSV.replace("message", "choice").replace("NA", "left"), "row 2: choice is 'left'"),
        (HEADER, "no rounds"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_table_error_names_the_file_and_cause(read_content, content, expected_message):
    with pytest.raises(InputError, match=f"rounds.csv.*{expected_message}"):
        read_content(content)


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.lists(MESSAGES, min_size=1, max_size=6), st.sampled_from(",;\t"), st.permutations(range(4)))
def test_any_message_round_trips_through_csv(colors, tmp_path_factory, messages, delimiter, column_order):
    rows = [HEADER.split(","), *([*CONTEXTS[0], message] for message in messages)]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([row[index] for index in column_order] for row in rows)
    path = tmp_path_factory.mktemp("table") / "rounds.csv"
    path.write_bytes(buffer.getvalue().encode())

    rounds = read_rounds(colors, path)
    assert rounds.said.tolist() == messages
    assert colors.names(rounds.context) == [CONTEXTS[0]] * len(messages)


@pytest.mark.parametrize(
    "filename",
    ["windows-1252.csv", "utf-16.txt", "sep-line.csv", "title-row.csv", "hex-without-hash.csv", "choice-as-colour.csv"],
)
def test_spreadsheet_exports_give_the_same_rounds(colors, filename):
    rounds = read_rounds(colors, TEST_DATA_DIRECTORY / filename)
    assert convert_to_tuples(colors, rounds) == PILOT_ROUNDS


def test_row_may_omit_trailing_cells(colors):
    assert read_rounds(colors, TEST_DATA_DIRECTORY / "short-row.csv").said.tolist() == ["red"]


def test_other_color_notations_are_normalized_to_hex(colors):
    rounds = read_rounds(colors, TEST_DATA_DIRECTORY / "other-colour-spellings.csv")
    assert colors.names(rounds.context) == [["#1e90ff", "#ff0000", "#00ff00"], ["#ff0000", "#000080", "#00ff00"]]


def test_more_than_100_conditions_are_rejected(read_content):
    rows = "".join(f"red,blue,c{index}\n" for index in range(101))
    with pytest.raises(InputError, match="101 .*conditions.* 100"):
        read_content(f"target,distractor1,condition\n{rows}")


def test_episode_record_is_read_with_its_target_first(colors, read_content):
    line = json.dumps({"context": CONTEXTS[0], "target": 1, "choice": 2, "message": "red"})
    rounds = read_content(line, "episodes.jsonl")
    assert colors.names(rounds.context) == [["#ff0000", "#1e90ff", "#000080"]]
    assert rounds.choice.tolist() == [2]


def test_truncated_episode_record_is_rejected(read_content):
    line = json.dumps({"context": CONTEXTS[0], "target": 1, "choice": 2, "message": "red"})
    with pytest.raises(InputError, match="row 2"):
        read_content(f"{line}\n{line[:30]}", "episodes.jsonl")


def test_workbook_is_read_from_its_only_sheet_of_rounds(colors, workbook, tmp_path):
    workbook.save(tmp_path / "pilot.xlsx")
    rounds = read_rounds(colors, tmp_path / "pilot.xlsx")
    assert convert_to_tuples(colors, rounds) == [*PILOT_ROUNDS, (["#112233", "#ff0000"], "7", 0, "easy", "5")]


def test_workbook_with_two_sheets_of_rounds_is_rejected(colors, workbook, tmp_path):
    workbook.copy_worksheet(workbook["rounds"])
    workbook.save(tmp_path / "pilot.xlsx")
    with pytest.raises(InputError, match="pilot.xlsx.*several sheets"):
        read_rounds(colors, tmp_path / "pilot.xlsx")
