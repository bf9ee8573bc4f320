"""`open_photo` returns a photo as a screen displays it, and names a file that it cannot read."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from refgame.games import InputError, read_rounds
from refgame.utils.images import open_photo

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def make_half_red_image(mode="RGB", background="white"):
    image = Image.new(mode, (40, 20), background)
    image.paste("#c83232", (0, 0, 20, 20))
    return image


def convert_to_16_bit_gray(image):
    return Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)


def make_rotation_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # display rotated clockwise by 90 degrees
    return exif


def make_large_png_metadata():
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("history", "edit " * 600_000, zip=True)
    return metadata


ON_WHITE = make_half_red_image()
ON_BLACK = make_half_red_image(background="black")
ON_TRANSPARENT = make_half_red_image("RGBA", (0, 0, 0, 0))
# Each file name maps to an image and the options with which it is saved.
SAVED_PHOTOS = {
    "lossless.webp": (ON_WHITE, {"lossless": True}),
    "palette.gif": (ON_WHITE, {}),
    "cmyk.jpg": (ON_WHITE.convert("CMYK"), {}),
    "rotated.jpg": (ON_WHITE.rotate(90, expand=True), {"exif": make_rotation_exif()}),
    "invalid-profile.jpg": (ON_WHITE, {"icc_profile": b"junk" * 99}),
    "mismatched-profile.jpg": (ON_WHITE.convert("CMYK"), {"icc_profile": SRGB_PROFILE}),
    "large-metadata.png": (ON_WHITE, {"pnginfo": make_large_png_metadata()}),
    "transparent.png": (ON_TRANSPARENT, {}),
    "transparent-profile.png": (ON_TRANSPARENT, {"icc_profile": SRGB_PROFILE}),
    "keyed-profile.png": (ON_BLACK, {"transparency": (0, 0, 0), "icc_profile": SRGB_PROFILE}),
    "gray8.png": (ON_WHITE.convert("L"), {"icc_profile": SRGB_PROFILE}),
    "gray16.png": (convert_to_16_bit_gray(ON_WHITE), {}),
    "gray16-keyed.png": (convert_to_16_bit_gray(ON_BLACK), {"transparency": 0}),
}


@pytest.mark.parametrize("filename", SAVED_PHOTOS)
def test_open_photo_returns_the_displayed_pixels(tmp_path, filename):
    image, save_options = SAVED_PHOTOS[filename]
    image.save(tmp_path / filename, **save_options)
    expected = ON_WHITE.convert("L").convert("RGB") if filename.startswith("gray") else ON_WHITE
    actual = open_photo(tmp_path / filename)
    assert np.abs(np.asarray(actual, float) - np.asarray(expected)).mean() < 4


def test_open_photo_applies_the_icc_profile(tmp_path):
    # Swap the tags of the red and blue primaries.
    profile = SRGB_PROFILE.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    ON_WHITE.quantize().save(tmp_path / "palette.png", icc_profile=profile)
    assert open_photo(tmp_path / "palette.png").getpixel((0, 0)) == pytest.approx((0x32, 0x32, 0xC8), abs=3)


@pytest.mark.parametrize(
    ("filename", "expected_message"),
    [("missing.jpg", "does not exist"), ("partial.jpg", "truncated"), ("huge.png", "100,000 pixels")],
)
def test_unreadable_photo_error_names_the_row_and_file(images, tmp_path, monkeypatch, filename, expected_message):
    monkeypatch.setattr("refgame.utils.images.MAX_PHOTO_PIXELS", 100_000)
    Image.effect_noise((200, 200), 50).save(tmp_path / "valid.jpg")
    (tmp_path / "partial.jpg").write_bytes((tmp_path / "valid.jpg").read_bytes()[:3000])
    Image.new("1", (400, 400)).save(tmp_path / "huge.png")
    (tmp_path / "rounds.csv").write_text(f"target,distractor1\nvalid.jpg,valid.jpg\nvalid.jpg,{filename}\n")
    with pytest.raises(InputError, match=f"row 3: .*{filename}.*{expected_message}"):
        read_rounds(images, tmp_path / "rounds.csv")
