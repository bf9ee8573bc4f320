"""Discovery, decoding and encoding of image files. Photos are decoded as a web browser displays them."""

import base64
import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from .errors import MAX_PHOTO_PIXELS, InputError
from .regions import split_region

_SUPPORTED_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "AVIF"]
_SIDECAR_SUFFIXES = {".txt", ".md", ".csv", ".json", ".xml", ".xmp", ".aae", ".db", ".ini"}
_SUPPORTED_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".avif"}
_UNSUPPORTED_SUFFIXES = {".heic", ".heif", ".tif", ".tiff", ".svg"}
# Unsupported images are listed too, so that they raise an error instead of being skipped silently.
_IMAGE_SUFFIXES = _SUPPORTED_SUFFIXES | _UNSUPPORTED_SUFFIXES
_MAX_SIDE_PIXELS = 768  # encoders need far fewer, and a batch of full-size photos would exhaust memory
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF values that swap width and height

PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # image editors store megabytes of history in a PNG


def list_photo_files(directory: Path) -> list[Path]:
    """Return the sorted files directly in `directory`, except hidden files and metadata sidecars.

    Files of unsupported formats are included, so that they raise an error instead of being skipped silently.
    """
    visible_files = [path for path in directory.glob("[!.]*") if path.is_file()]
    return sorted(path for path in visible_files if path.suffix.lower() not in _SIDECAR_SUFFIXES)


def find_images_recursively(directory: Path) -> list[Path]:
    """Return the sorted image files under `directory`, skipping hidden entries and run directories (their plots)."""
    paths = []
    for parent, subdirectory_names, file_names in os.walk(directory):
        subdirectory_names[:] = [
            name
            for name in subdirectory_names
            if not name.startswith(".") and not Path(parent, name, "settings.json").exists()
        ]
        for name in file_names:
            if not name.startswith(".") and Path(name).suffix.lower() in _IMAGE_SUFFIXES:
                paths.append(Path(parent, name))
    return sorted(paths)


def open_photo(path: Path) -> Image.Image:
    """Return the photo or region at `path` as an sRGB image, at most `_MAX_SIDE_PIXELS` wide and high.

    Its EXIF orientation is applied, and transparency is composited onto white. Raise `InputError` for a file that is
    missing, corrupt, too large or of an unsupported format, and for a box that extends outside the photo.
    """
    path_text, box = split_region(path)
    with _open_image_file(Path(path_text)) as file:
        if box is None:
            file.draft(None, (_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))  # decodes a JPEG at a reduced size
        photo = _convert_to_srgb(ImageOps.exif_transpose(file))
    if box:
        box.require_inside(photo.size, Path(path_text))
        photo = photo.crop((box.x, box.y, box.x + box.width, box.y + box.height))
    photo.thumbnail((_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))
    background = Image.new("RGBA", photo.size, "white")
    return Image.alpha_composite(background, photo).convert("RGB")


def read_photo_size(path: Path) -> tuple[int, int]:
    """Return the width and height in pixels of the file `path`, after its EXIF orientation is applied."""
    with _open_image_file(path) as file:
        is_transposed = file.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS
        return (file.height, file.width) if is_transposed else file.size


@contextmanager
def _open_image_file(path: Path) -> Iterator[Image.Image]:
    """Open the image file `path`, and convert the errors of reading it inside the block to `InputError`."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_SUPPORTED_FORMATS) as file,
        ):
            if file.width * file.height > MAX_PHOTO_PIXELS:
                raise Image.DecompressionBombError
            yield file
    except Image.DecompressionBombError:
        raise InputError(f"photo {path} has more than {MAX_PHOTO_PIXELS:,} pixels") from None
    except FileNotFoundError:
        raise InputError(f"photo {path} does not exist") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"photo {path} cannot be read: convert it to one of {', '.join(_SUPPORTED_FORMATS)}") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"photo {path} is truncated or corrupt ({error})") from None


def to_data_url(image: Image.Image, max_side_pixels: int) -> str:
    """Return `image` as a data URL, at most `max_side_pixels` wide and high.

    An image of at most 256 colours, such as a drawing or a swatch, is a lossless PNG. Any other is a JPEG.
    """
    image_format = "png" if image.getcolors() else "jpeg"
    thumbnail = image.copy()
    thumbnail.thumbnail((max_side_pixels, max_side_pixels))
    buffer = io.BytesIO()
    thumbnail.save(buffer, image_format, quality=90)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _convert_to_srgb(photo: Image.Image) -> Image.Image:
    """Return `photo` in sRGB with alpha. As in a browser, a corrupt or mismatched ICC profile is ignored."""
    icc_profile = photo.info.get("icc_profile")
    if photo.mode == "I;16":  # 16-bit greyscale, which `convert` would clip instead of rescaling
        levels = np.asarray(photo)
        alpha = 255 * (levels != photo.info.get("transparency", -1))
        photo = Image.fromarray(np.stack([levels >> 8, alpha], -1).astype(np.uint8))
    rgba_image = photo.convert("RGBA")
    if not icc_profile:
        return rgba_image

    # The profile applies to the colour channels only, in the photo's own colour model.
    if photo.mode == "CMYK":
        color_image = photo
    elif photo.mode in ("1", "L", "LA"):
        color_image = rgba_image.convert("L")
    else:
        color_image = rgba_image.convert("RGB")
    with suppress(ImageCms.PyCMSError):
        srgb_image = ImageCms.profileToProfile(
            color_image, io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
        color_channels = (srgb_image or rgba_image).split()[:3]
        rgba_image = Image.merge("RGBA", [*color_channels, rgba_image.getchannel("A")])
    return rgba_image
