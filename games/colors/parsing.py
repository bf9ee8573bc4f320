"""Parsing of the colour notations that tables may use."""

import re
from functools import lru_cache

from refgame.utils.errors import InputError

_RGB_TRIPLE_PATTERN = re.compile(r"[(\[]?\s*([\d.]+)[\s,;]+([\d.]+)[\s,;]+([\d.]+)\s*[)\]]?")


@lru_cache(maxsize=2**16)
def parse_color(cell: str) -> tuple[float, ...]:
    """Return the sRGB channels, from 0 to 1, of `cell`: a CSS colour, six hex digits, or three levels from 0 to 255.

    >>> parse_color("navy") == parse_color("000080") == parse_color("(0, 0, 128)")
    True
    """
    from coloraide import Color

    try:
        color = Color(_convert_to_css(cell))
    except InputError:  # a subclass of ValueError
        raise
    except ValueError:
        raise InputError(f"{cell!r} is not a CSS colour such as #1e90ff, rgb(30, 144, 255) or navy") from None
    # The tolerance allows for rounded coordinates in other colour spaces.
    if color.alpha() < 1 or not color.in_gamut("srgb", tolerance=0.01):
        raise InputError(f"{cell!r} is not an opaque sRGB colour")
    return tuple(color.convert("srgb").clip().coords(nans=False))


def _convert_to_css(cell: str) -> str:
    """Return the CSS notation of bare hex digits or an RGB triple. Any other `cell` is returned unchanged."""
    if re.fullmatch(r"[0-9a-fA-F]{6}", cell):
        return f"#{cell}"
    match = _RGB_TRIPLE_PATTERN.fullmatch(cell)
    if match is None:
        return cell
    levels = match.groups()
    if 0 < max(map(float, levels)) <= 1:
        raise InputError(
            f"{cell!r} is ambiguous between the ranges 0-1 and 0-255: write rgb(…) with levels to 255, or with % signs"
        )
    return f"rgb({' '.join(levels)})"
