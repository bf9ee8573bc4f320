"""Delimited text and JSON tables: R's dialects, missing values, multiline cells and stray quotes."""

import json

import pandas as pd
import pytest
from helpers import TEST_DATA_DIRECTORY

from refgame.games import InputError, load_game, read_rounds

R_OUTPUT_BY_FUNCTION = {
    "write.csv": (
        '"","target","distractor1","distractor2","message","prior_target","prior_distractor1","prior_distractor2"\n'
        '"1","hat","cap",NA,"the 5"" hat, in red",0.5,0.5,NA\n'
        '"2","cap","hat","wig","NA",0.8,0.1,0.1\n'
        '"3",NA,NA,NA,NA,NA,NA,NA\n'
    ),
    "write.csv2": (
        '"";"target";"distractor1";"distractor2";"message"\n'
        '"1";"hat";"cap";NA;"the 5"" hat, in red"\n'
        '"2";"cap";"hat";"wig";"NA"\n'
    ),
    "write.table": (
        '"target" "distractor1" "distractor2" "message"\n'
        '"1" "hat" "cap" NA "the 5\\" hat, in red"\n'
        '"2" "cap" "hat" "wig" "NA"\n'
    ),
    "write.table with tabs": (
        '"target"\t"distractor1"\t"distractor2"\t"message"\n'
        '"1"\t"hat"\t"cap"\tNA\t"the 5\\" hat, in red"\n'
        '"2"\t"cap"\t"hat"\t"wig"\t"NA"\n'
    ),
    "write_csv": (
        'target,distractor1,distractor2,message\nhat,cap,NA,"the 5"" hat, in red"\ncap,hat,wig,"NA"\nNA,NA,NA,NA\n'
    ),
}


@pytest.fixture(scope="module")
def objects():
    return load_game("objects")


@pytest.fixture
def read_content(objects, tmp_path):
    """A function that writes text to a file and reads it as rounds, by default of the object game."""

    def write_and_read(content, filename="rounds.csv", game=objects):
        (tmp_path / filename).write_text(content, encoding="utf-8")
        return read_rounds(game, tmp_path / filename)

    return write_and_read


@pytest.mark.parametrize("r_function", R_OUTPUT_BY_FUNCTION)
def test_r_dialects_give_the_same_rounds(read_content, r_function):
    rounds = read_content(R_OUTPUT_BY_FUNCTION[r_function])
    assert rounds.require_messages().tolist() == ['the 5" hat, in red', "NA"]
    assert list(rounds.context.names) == ["hat", "cap", "wig"]
    assert rounds.sizes.tolist() == [2, 3]


def test_unquoted_comma_in_every_row_is_not_read_as_row_names(read_content):
    with pytest.raises(InputError, match="row 2: .*5 cells"):
        read_content("game,target,distractor1,message\n1,hat,cap,hat, not cap\n2,cap,hat,cap, not hat\n")


def test_unquoted_na_message_is_empty(objects, read_content):
    with pytest.raises(InputError, match="row 3: message is empty"):
        read_rounds(objects, TEST_DATA_DIRECTORY / "message-na.csv").require_messages()
    with pytest.raises(InputError, match="row 2: message is empty"):
        read_content("target,distractor1,message\nhat,cap,NA\n").require_messages()


def test_unquoted_na_choice_is_empty(objects, read_content):
    rounds = read_rounds(objects, TEST_DATA_DIRECTORY / "choice-na.csv")
    assert rounds.require_messages().tolist() == ["red", "blue"]
    with pytest.raises(InputError, match="row 3: choice is empty"):
        rounds.require_choices()
    with pytest.raises(InputError, match="row 2: choice is empty"):
        read_content("target,distractor1,choice\nhat,cap,NA\n").require_choices()


def test_unquoted_na_condition_is_empty(read_content):
    rounds = read_content("target,distractor1,condition\nhat,cap,NA\ncap,hat,\n")
    assert [rounds.conditions[index] for index in rounds.condition] == ["other", "other"]


def test_na_string_in_a_data_frame_is_text(objects):
    frame = pd.DataFrame({"target": ["hat"], "distractor1": ["cap"], "message": ["NA"]})
    assert read_rounds(objects, frame).require_messages().tolist() == ["NA"]


def test_json_cells_are_read_as_text(read_content):
    rows = [{"target": "hat", "distractor1": "cap", "distractor2": None, "message": "NA", "game": 7}]
    rounds = read_content(json.dumps(rows, indent=2), "rounds.json")
    assert rounds.require_messages().tolist() == ["NA"]
    assert rounds.source["game"].tolist() == ["7"]


def test_message_may_span_lines(objects):
    rounds = read_rounds(objects, TEST_DATA_DIRECTORY / "multiline-message.csv")
    assert rounds.said.tolist() == ["the blue one\nnot the circle", "red"]


def test_candidate_may_span_lines(objects):
    rounds = read_rounds(objects, TEST_DATA_DIRECTORY / "multiline-candidates.csv")
    assert len(rounds) == 2
    assert rounds.context.names[0] == "# # #\n. # .\n. # ."


@pytest.mark.parametrize("message", ["the hat\nno, wait, the other", "first\n\nsecond", "a, b\nc, d, e\nf, g, h"])
def test_multiline_message_may_contain_delimiters(read_content, message):
    assert read_content(f'target,distractor1,message\nhat,cap,"{message}"\n').said.tolist() == [message]


def test_multiline_message_may_follow_a_missing_distractor(read_content):
    rounds = read_content('target,distractor1,distractor2,message\nhat,cap,NA,"the hat\nno, the cap"\n')
    assert rounds.said.tolist() == ["the hat\nno, the cap"]
    assert rounds.context.size == 2


def test_multiline_message_may_be_the_first_column(colors, read_content):
    rounds = read_content('message,target,distractor1\n"dark,\nblue",navy,red\n', game=colors)
    assert rounds.said.tolist() == ["dark,\nblue"]


def test_multiline_candidate_keeps_its_indentation(read_content):
    rounds = read_content('target,distractor1\n" #\n##","#\n##"\n')
    assert list(rounds.context.names) == [" #\n##", "#\n##"]


@pytest.mark.parametrize("rows", ['hat,cap,"\nwig,bow,"\n', 'hat,cap,"big\ncap,hat,size 5"\n'])
def test_stray_quotes_are_rejected_in_a_game_that_accepts_any_candidate(read_content, rows):
    with pytest.raises(InputError, match="row 2: .*stray double quote"):
        read_content(f"target,distractor1,message\n{rows}")


def test_ditto_marks_are_rejected_at_their_first_row(colors):
    with pytest.raises(InputError, match="row 3: .*stray double quote"):
        read_rounds(colors, TEST_DATA_DIRECTORY / "ditto-marks.csv")


@pytest.mark.parametrize(
    "content",
    [
        'message,target,distractor1\n",red,blue\n",blue,red\n',
        'target,distractor1,message\n"rgb(255, 0, 0)",blue,"\nred,navy,"\n',
    ],
    ids=["first column", "last column"],
)
def test_ditto_marks_are_rejected_in_any_column(colors, read_content, content):
    with pytest.raises(InputError, match="row 2: .*stray double quote"):
        read_content(content, game=colors)
