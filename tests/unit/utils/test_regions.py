"""Regions of photos: their names, their pixels and their cached features."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from refgame.utils.errors import InputError
from refgame.utils.huggingface import encode_photos
from refgame.utils.images import open_photo, read_photo_size
from refgame.utils.regions import Box, split_region

RED = (255, 0, 0)
BLUE = (0, 0, 255)


def write_photo(path, size=(40, 20), **save_options):
    """Write a photo whose left half is red and whose right half is blue."""
    width, height = size
    photo = Image.new("RGB", size, RED)
    photo.paste(BLUE, (width // 2, 0, width, height))
    photo.save(path, **save_options)
    return path


@pytest.mark.parametrize("box_text", ["1,2,30,40", "pixel:1,2,30,40", "1.2, 1.9, 29.9, 40.2"])
def test_fragment_is_parsed_to_whole_pixels(box_text):
    assert split_region(f"a b/c#1.jpg#xywh={box_text}") == ("a b/c#1.jpg", Box(1, 2, 30, 40))


@pytest.mark.parametrize("box_text", ["", "1,2,3", "1,2,3,4,5", "a,b,c,d", "1,2,nan,4", "percent:1,2,3,4"])
def test_malformed_box_is_rejected(box_text):
    with pytest.raises(InputError, match="four numbers"):
        split_region(f"c.jpg#xywh={box_text}")


@pytest.mark.parametrize(
    ("box_text", "expected_message"),
    [("0,0,0,5", "empty"), ("9,9,-5,5", "empty"), ("-1,0,5,5", "outside"), ("36,0,5,5", "outside.*40 × 20")],
)
def test_empty_or_outside_box_is_rejected(tmp_path, box_text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        open_photo(Path(f"{write_photo(tmp_path / 'a.png')}#xywh={box_text}"))


def test_region_is_cropped_to_its_box(tmp_path):
    region = open_photo(Path(f"{write_photo(tmp_path / 'a.png')}#xywh=18,5,22,10"))
    assert region.size == (22, 10)
    assert sorted(region.getcolors()) == [(20, RED), (200, BLUE)]


def test_box_is_in_the_pixels_of_a_large_file(tmp_path):
    path = write_photo(tmp_path / "large.jpg", (4000, 2000))
    region = open_photo(Path(f"{path}#xywh=3900,1900,100,100"))
    assert region.size == (100, 100)
    assert region.getpixel((50, 50)) == pytest.approx(BLUE, abs=3)


def test_box_is_in_the_displayed_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # rotated clockwise, so the left half is displayed on top
    path = write_photo(tmp_path / "rotated.png", exif=exif)
    assert read_photo_size(path) == (20, 40)
    assert open_photo(Path(f"{path}#xywh=0,20,20,20")).getcolors() == [(400, BLUE)]


@pytest.mark.slow
def test_features_are_cached_by_content_and_box(tiny_pictures, tmp_path, monkeypatch):
    path = write_photo(tmp_path / "a.png")
    Image.new("RGB", (20, 20), BLUE).save(tmp_path / "blue.png")
    names = [f"{path}#xywh=0,0,20,20", f"{path}#xywh=20,0,20,20", tmp_path / "blue.png"]
    left, right, blue = encode_photos(list(map(Path, names)), tiny_pictures["encoder"])
    assert torch.allclose(right, blue, atol=1e-5)
    assert not torch.allclose(left, right, atol=0.01)

    monkeypatch.delattr("refgame.utils.huggingface.load_frozen_model")
    copy_path = shutil.copy(path, tmp_path / "copy.png")
    assert encode_photos([Path(f"{copy_path}#xywh=0,0,20,20")], tiny_pictures["encoder"])[0].equal(left)
