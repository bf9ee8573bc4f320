"""The picture game's splits, and its tables of captions."""

import shutil
from pathlib import Path

import pytest
from helpers import TEST_DATA_DIRECTORY, make_dice

from refgame.games import InputError, load_corpus, load_game, read_rounds

pytestmark = pytest.mark.slow  # `tiny_pictures` builds a Hugging Face model

COLOR_NAMES = ["red", "green", "blue", "yellow"]
CAPTIONS = [f"a plain {color_name} square" for color_name in COLOR_NAMES]


@pytest.fixture
def pictures(tiny_pictures):
    """A picture game without `photos=`."""
    return load_game("pictures", encoder=tiny_pictures["encoder"])


@pytest.fixture
def photo_directory(tiny_pictures, tmp_path):
    return Path(shutil.copytree(tiny_pictures["photos"], tmp_path / "photos"))


@pytest.fixture
def imagefolder_directory(tmp_path):
    return Path(shutil.copytree(TEST_DATA_DIRECTORY / "imagefolder", tmp_path / "pictures"))


def test_duplicate_files_share_a_split_and_never_a_round(tiny_pictures, photo_directory):
    (photo_directory / "more").mkdir()
    for index in range(24):
        shutil.copy(photo_directory / f"img_{index}.png", photo_directory / "more" / f"copy_{index}.png")
    (photo_directory / "notes.docx").write_text("no picture")
    game = load_game("pictures", photos=str(photo_directory), encoder=tiny_pictures["encoder"], context_size=24)

    for index in range(24):
        assert game.split_by_picture[f"img_{index}.png"] == game.split_by_picture[f"more/copy_{index}.png"]
    for names in game.names(game.deal(make_dice(20)).context):
        assert len({game.get_fingerprint(name) for name in names}) == 24


def test_corpus_rounds_contain_only_pictures_of_their_split(tiny_pictures):
    game = load_game("pictures", **tiny_pictures)
    for split, rounds in load_corpus(game).items():
        assert {game.split_by_picture[name] for names in game.names(rounds.context) for name in names} == {split}


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("picture,caption\nimg_0.png,red\ngone.png,blue", "row 3: photo .*gone.png does not exist"),
        ("picture,caption\nimg_0.png,red\nimg_1.png,", "row 3: caption is empty"),
        ("picture,file,caption\nimg_0.png,x,red", "one column named picture"),
        ("picture,caption\nimg_0.png,red\nimg_1.png,green", "context_size=4 .*captions"),
        ("picture,caption,split\nimg_0.png,red,train\ncopy.png,rouge,dev", "img_0.png in train.*copy.png in dev"),
    ],
)
def test_invalid_caption_table_is_rejected(tiny_pictures, photo_directory, tmp_path, content, expected_message):
    shutil.copy(photo_directory / "img_0.png", tmp_path / "copy.png")
    (tmp_path / "table.csv").write_text(content)
    game = load_game("pictures", photos=str(photo_directory), encoder=tiny_pictures["encoder"])
    with pytest.raises(InputError, match=expected_message):
        load_corpus(game, tmp_path / "table.csv")


@pytest.mark.parametrize("relative_path", ["imagefolder/metadata.jsonl", "coco/captions.json"])
def test_json_captions_are_read_and_are_the_default_corpus(pictures, tiny_pictures, relative_path):
    path = TEST_DATA_DIRECTORY / relative_path
    assert read_rounds(pictures, path).said.tolist() == CAPTIONS
    game = load_game("pictures", encoder=tiny_pictures["encoder"], photos=str(path.parent))
    assert game.corpus_reader.resolve_corpus_path(None) == path


def test_list_of_captions_gives_one_round_per_caption(pictures, imagefolder_directory):
    path = imagefolder_directory / "metadata.jsonl"
    path.write_text(path.read_text().replace('"a plain red square"', '["red", "scarlet"]'))
    assert read_rounds(pictures, path).said.tolist() == ["red", "scarlet", *CAPTIONS[1:]]


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ('"caption"', '"bbox"', "COCO.*'caption' is missing"),
        ('"image_id": 2', '"image_id": 9', "annotation 2 .*image_id 9"),
        ("]}", "", "not valid JSON"),
    ],
)
def test_invalid_coco_file_is_rejected(pictures, tmp_path, old_text, new_text, expected_message):
    path = tmp_path / "captions.json"
    path.write_text((TEST_DATA_DIRECTORY / "coco" / "captions.json").read_text().replace(old_text, new_text))
    with pytest.raises(InputError, match=f"captions.json.*{expected_message}"):
        read_rounds(pictures, path)


def test_captions_are_read_from_an_r_table_in_utf_16(pictures, imagefolder_directory):
    lines = ['"file" "caption"']
    for index, color_name in enumerate(COLOR_NAMES):
        lines.append(f'"{index + 1}" "{color_name}.png" "{CAPTIONS[index]}"')
    path = imagefolder_directory / "captions.txt"
    path.write_text("\n".join(lines), encoding="utf-16")

    rounds = read_rounds(pictures, path)
    assert rounds.said.tolist() == CAPTIONS
    assert "captions.txt is not UTF-8" in rounds.notes[0]


def test_unquoted_na_caption_is_empty(pictures, imagefolder_directory):
    path = imagefolder_directory / "captions.txt"
    path.write_text("file,caption\nred.png,NA\n")
    with pytest.raises(InputError, match="row 2: caption is empty"):
        read_rounds(pictures, path)


def test_picture_name_may_omit_its_suffix(pictures):
    directory = TEST_DATA_DIRECTORY / "coco"
    assert pictures.parse_candidate("red", directory) == str(directory / "red.png")
