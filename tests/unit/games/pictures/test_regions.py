"""Tables of pictures with boxes: RefCOCO's JSON, and plain tables."""

import json

import pytest
from PIL import Image

from refgame.games import InputError, load_corpus, load_game, read_rounds
from refgame.games.datasets.readers import read_table
from refgame.games.pictures.captions import has_captions, read_captions


@pytest.fixture
def photo_directory(tmp_path):
    """Three photos of 100 × 50 pixels. Two have the file names of COCO's releases of 2014 and 2017."""
    directory = tmp_path / "photos"
    directory.mkdir()
    for file_name, color in [
        ("a.png", "red"),
        ("COCO_train2014_000000000001.jpg", "blue"),
        ("000000000002.jpg", "tan"),
    ]:
        Image.new("RGB", (100, 50), color).save(directory / file_name)
    return directory


def load_regions(photo_directory, content, file_name="regions.csv"):
    """Return the (picture, text) of each row of the table `content`."""
    path = photo_directory.parent / file_name
    path.write_text(content)
    captions = read_captions(read_table(path, has_captions), load_game("pictures", photos=str(photo_directory)))
    return [(caption.picture, caption.text) for caption in captions]


@pytest.mark.parametrize(
    "content",
    [
        'picture,box,expression\na.png,"10,20,30,5",a cat',
        'image,bbox,sentence\na.png,"[10.0, 20.2, 30.1, 5]",a cat',
        "picture,box,expression\na.png,10 20 30 5,a cat",
        "picture,x,y,width,height,expression\na.png,10,20,30,5,a cat",
        "picture;x;y;w;h;caption\na.png;10,2;20;30;5;a cat",
        "picture,x,y,w,h,width,height,phrase\na.png,20,80,60,20,200,200,a cat",
        'picture,expression\n"a#xywh=10,20,30,5",a cat',
    ],
)
def test_each_layout_gives_the_same_region(photo_directory, content):
    assert load_regions(photo_directory, content) == [("a.png#xywh=10,20,30,5", "a cat")]


@pytest.mark.parametrize(
    "content", ["picture,box,caption\na.png,,a cat", "picture,width,height,caption,sentence\na.png,9,9,a cat,other"]
)
def test_row_without_a_box_is_the_whole_photo(photo_directory, content):
    assert load_regions(photo_directory, content) == [("a.png", "a cat")]


def test_refcoco_boxes_are_scaled_to_the_resized_photos(photo_directory):
    entry = {"sents": "a cat", "bbox": [100.0, 50.0, 300.0, 450.0], "height": 500, "width": 400}
    entries = [entry | {"img_id": f"COCO_train2014_00000000000{number}_7"} for number in (1, 2)]
    assert [picture for picture, _ in load_regions(photo_directory, json.dumps(entries), "refcoco.json")] == [
        "COCO_train2014_000000000001.jpg#xywh=25,5,75,45",
        "000000000002.jpg#xywh=25,5,75,45",
    ]


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("a.png,0 0 0 9,,", "empty"),
        ("a.png,95 0 10 10,,", "outside"),
        ("a.png,0 0 300 9,200,200", "outside"),
        ("a.png,1 2 3,,", "four numbers"),
        ("a.png,0.1 0.2 0.5 0.6,,", "fractions"),
        ('"a.png#xywh=1,2,3,4",1 2 3 4,,', "already a region"),
        ("a.png,1 2 3 4,0,9", "width"),
        ("gone.png,1 2 3 4,,", "gone.png does not exist"),
    ],
)
def test_invalid_box_is_rejected_with_its_row(photo_directory, row, expected_message):
    with pytest.raises(InputError, match=f"regions.csv, row 3: .*{expected_message}"):
        load_regions(photo_directory, f"expression,picture,box,width,height\ncat,a.png,1 2 3 4,,\ndog,{row}")


@pytest.mark.parametrize("box", [[[1, 2, 3, 4]], {"x": 1}, ["1", "2", "3", "4"]])
def test_nested_json_box_is_rejected(photo_directory, box):
    with pytest.raises(InputError, match="row 1: bbox"):
        load_regions(photo_directory, json.dumps([{"picture": "a.png", "bbox": box, "sents": "cat"}]), "table.json")


def test_comma_that_could_separate_thousands_is_rejected(photo_directory):
    with pytest.raises(InputError, match="row 2: '1,020'"):
        load_regions(photo_directory, "picture;x;y;w;h;caption\na.png;1,020;20;30;5;a cat")


def test_list_of_expressions_gives_one_row_each(photo_directory):
    content = json.dumps([{"picture": "a.png", "bbox": [1, 2, 3, 4], "sents": ["cat", "pet"]}])
    assert [text for _, text in load_regions(photo_directory, content, "table.json")] == ["cat", "pet"]


@pytest.mark.parametrize("game_name", ["images", "pictures"])
def test_invalid_region_in_a_table_of_rounds_is_rejected_with_its_row(photo_directory, game_name):
    path = photo_directory / "rounds.csv"
    path.write_text('target,distractor1\n"a.png#xywh=0,0,9,9","a.png#xywh=0,45,9,9"')
    with pytest.raises(InputError, match="row 2: .*outside"):
        read_rounds(load_game(game_name), path)


def test_regions_of_one_photo_are_distinct_candidates_in_one_split(tmp_path):
    lines = ["picture,box,expression"]
    for index in range(20):
        Image.new("RGB", (20, 10), (index, 0, 0)).save(tmp_path / f"{index}.png")
        lines += [f"{index}.png,0 0 10 10,left", f"{index}.png,10 0 10 10,right"]
    (tmp_path / "regions.csv").write_text("\n".join(lines))
    game = load_game("pictures", photos=str(tmp_path / "regions.csv"))

    assert len(game.list_pictures(None)) == 40
    assert len(game.list_pictures("dev")) == 8
    splits = game.split_by_picture
    assert all(splits[f"{index}.png#xywh=0,0,10,10"] == splits[f"{index}.png#xywh=10,0,10,10"] for index in range(20))


@pytest.mark.slow
def test_regions_have_the_split_and_the_cluster_of_their_photo(tiny_pictures, tmp_path):
    lines = ["picture,box,expression"]
    for index in range(23):  # one photo fewer than the collection has
        lines += [f"img_{index}.png,0 0 9 9,left {index}", f"img_{index}.png,9 0 9 9,right {index}"]
    (tmp_path / "regions.csv").write_text("\n".join(lines))
    game = load_game("pictures", **tiny_pictures)

    for split, rounds in load_corpus(game, tmp_path / "regions.csv").items():
        file_names = [names[0].partition("#")[0] for names in game.names(rounds.context)]
        assert {game.split_by_picture[file_name] for file_name in file_names} == {split}
        assert len(set(game.get_cluster_ids(rounds)[:, 0])) == len(set(file_names)) == len(rounds) / 2
