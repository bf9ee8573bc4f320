"""Regions of photos, written as in W3C Media Fragments: `photo.jpg#xywh=X,Y,WIDTH,HEIGHT`, in that file's pixels.

A path with such a fragment is accepted wherever a photo's path is.
"""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .errors import InputError

FRAGMENT_PREFIX = "#xywh="
_SEPARATOR_PATTERN = re.compile(r"[\s,;]+")


class Box(NamedTuple):
    """A rectangle of whole pixels. `x` and `y` are its distances from the photo's left and top edges."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def from_numbers(cls, numbers: Sequence[float], x_scale: float = 1.0, y_scale: float = 1.0) -> Box:
        """Scale `numbers`, which are x, y, width and height, and round each edge to the nearest pixel boundary.

        >>> Box.from_numbers([10, 20, 30.4, 40], x_scale=0.5)
        Box(x=5, y=20, width=15, height=40)
        """
        x, y, width, height = numbers
        if 0 < width < 1 and 0 < height < 1:
            raise InputError(f"the box {_format_numbers(numbers)} must be in pixels, not in fractions of the photo")
        left = round(x * x_scale)
        top = round(y * y_scale)
        right = round((x + width) * x_scale)
        bottom = round((y + height) * y_scale)
        if right <= left or bottom <= top:
            raise InputError(f"the box {_format_numbers(numbers)} (x, y, width, height) is empty")
        return cls(left, top, right - left, bottom - top)

    def format_fragment(self) -> str:
        """Return the suffix that selects this box in a photo's path."""
        return FRAGMENT_PREFIX + _format_numbers(self)

    def require_inside(self, photo_size: tuple[int, int], path: Path) -> None:
        """Raise `InputError` unless the box is within `photo_size`, the width and height of the photo at `path`."""
        photo_width, photo_height = photo_size
        if min(self.x, self.y) < 0 or self.x + self.width > photo_width or self.y + self.height > photo_height:
            raise InputError(
                f"the box {_format_numbers(self)} (x, y, width, height) extends outside photo {path}, "
                f"which has {photo_width} × {photo_height} pixels"
            )


def parse_box_numbers(text: str) -> list[float]:
    """Return the x, y, width and height in `text`, which may be in brackets.

    >>> parse_box_numbers("[0.5, 10, 20, 30]")
    [0.5, 10.0, 20.0, 30.0]
    """
    try:
        numbers = [float(number) for number in _SEPARATOR_PATTERN.split(text.strip(" []()"))]
    except ValueError:
        numbers = []
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise InputError(f"the box {text!r:.60} must be four numbers of pixels: x, y, width and height")
    return numbers


def split_region(name: str | Path) -> tuple[str, Box | None]:
    """Return the photo's path in `name`, and the box of its fragment, or None if it has no fragment.

    >>> split_region("cat.jpg#xywh=pixel:0,10,20,30")
    ('cat.jpg', Box(x=0, y=10, width=20, height=30))
    """
    path_text, prefix, box_text = str(name).partition(FRAGMENT_PREFIX)
    if not prefix:
        return path_text, None
    return path_text, Box.from_numbers(parse_box_numbers(box_text.removeprefix("pixel:")))


def join_region(path: str | Path, box: Box | None) -> str:
    """Return the name of the region `box` of the photo at `path`; that of the whole photo if `box` is None."""
    return f"{path}{box.format_fragment() if box else ''}"


def _format_numbers(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:.10g}" for number in numbers)
