"""Rendering of episode records as an image or as a line of terminal text."""

import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps, features
from rich.text import Text

from refgame.utils.errors import replace_unprintable_characters

from .base import Game
from .records import Record

# All sizes are in pixels.
_CELL_SIZE = 96  # the side of one candidate's square
_CELL_STRIDE = _CELL_SIZE + 20
_CELL_MARGIN = 6
_CAPTION_WIDTH = 520
_CAPTION_FONT_SIZE = 22
_LABEL_FONT_SIZE = 15

# These are in terminal columns.
_SWATCH_WIDTH = 6
_MAX_LABEL_LENGTH = 72


def render_episodes_image(game: Game, episodes: Sequence[Record]) -> Image.Image:
    """Return an image with a row for each of `episodes`. The target is framed, and the choice is underlined."""
    max_context_size = max(len(episode["context"]) for episode in episodes)
    grid_width = max_context_size * _CELL_STRIDE
    image = Image.new("RGB", (grid_width + _CAPTION_WIDTH, len(episodes) * _CELL_STRIDE), "white")
    canvas = ImageDraw.Draw(image)
    for row, episode in enumerate(episodes):
        top = row * _CELL_STRIDE + _CELL_MARGIN
        for index, name in enumerate(episode["context"]):
            left = index * _CELL_STRIDE + _CELL_MARGIN
            if picture := game.picture(name):
                image.paste(ImageOps.pad(picture, (_CELL_SIZE, _CELL_SIZE), color="white"), (left, top))
            else:
                label = _wrap_text(game.renderer.get_candidate_label(name), width=10, max_lines=5)
                canvas.text((left + 4, top + 4), label, "black", _load_font(_LABEL_FONT_SIZE))
            _draw_cell_marks(canvas, left, top, index == episode["target"], index == episode["choice"])
        sent_text, received_text = format_messages(game, episode)
        caption = sent_text if received_text is None else f"{_truncate_text(sent_text, 50)} (heard as: {received_text})"
        canvas.text((grid_width + 8, top + 8), _wrap_text(caption, width=40, max_lines=3), "black", _load_font())
    return image


def render_episode_line(game: Game, episode: Record, use_swatches: bool = True) -> Text:
    """Return `episode` as one line. The target is in brackets, and ✓ or ✗ follows the listener's choice.

    With `use_swatches`, a candidate of solid colours appears as blocks, row after row, instead of its label.
    """
    line = Text()
    target = episode.get("target")
    choice = episode.get("choice")
    for index, name in enumerate(episode["context"]):
        opening, closing = ("[", "]") if index == target else (" ", " ")
        mark = " "
        if index == choice:
            mark = "✓" if target in (index, None) else "✗"
        line += Text.assemble(opening, _render_candidate(game, name, use_swatches), closing, mark, " ")
    sent_text, received_text = format_messages(game, episode)
    quotation = f"“{_truncate_text(sent_text, 200)}”"
    if received_text is not None:
        quotation += f" heard as “{_truncate_text(received_text, 200)}”"
    pair_label = " → ".join(episode.get("pair", ()))
    caption = f" {episode.get('condition', ''):<6} {quotation}  {pair_label}".rstrip()
    return line + Text(replace_unprintable_characters(caption))


def format_messages(game: Game, episode: Record) -> tuple[str, str | None]:
    """Return the sent and the received message of `episode` for display. The second is None unless noise changed it."""
    received_text = episode["message"]
    sent_text = episode.get("sent")
    if not isinstance(sent_text, str):  # a data frame has NaN for a run without noise
        sent_text = received_text

    def format_text(text: str) -> str:
        is_typed_by_participant = "participant" in episode and episode.get("speaker") == "human"
        return text if is_typed_by_participant else game.renderer.format_message(text, episode.keys())

    return format_text(sent_text), None if received_text == sent_text else format_text(received_text)


def _draw_cell_marks(canvas: ImageDraw.ImageDraw, left: int, top: int, is_target: bool, is_choice: bool) -> None:
    """Draw the border of the cell at (`left`, `top`), thick if `is_target`, and a bar below it if `is_choice`."""
    right = left + _CELL_SIZE
    bottom = top + _CELL_SIZE
    border_width = 4 if is_target else 1
    border_color = "black" if is_target else "silver"
    border_box = (left - border_width, top - border_width, right + border_width, bottom + border_width)
    canvas.rectangle(border_box, outline=border_color, width=border_width)
    if is_choice:
        canvas.rectangle((left, bottom + 7, right, bottom + 11), fill="crimson")


def _render_candidate(game: Game, name: str, use_swatches: bool) -> Text:
    swatch_rows = game.renderer.get_swatch_colors(name) if use_swatches else []
    if swatch_rows:
        cell_width = _SWATCH_WIDTH if len(swatch_rows) == 1 else 1
        row_texts = [Text.assemble(*((" " * cell_width, f"on {color}") for color in row)) for row in swatch_rows]
        return Text("/").join(row_texts)
    label = _truncate_text(game.renderer.get_candidate_label(name), _MAX_LABEL_LENGTH)
    return Text(replace_unprintable_characters(f"{label:^13}"))


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def _wrap_text(text: str, width: int, max_lines: int) -> str:
    """Wrap `text` to at most `max_lines` lines of `width` characters.

    If the font lacks a glyph, or `text` is right-to-left and Pillow has no Raqm layout engine, return a placeholder
    that refers the reader to the text rendering of the round.
    """
    text = replace_unprintable_characters(text)[:400]
    character_map = _load_character_map()
    is_right_to_left = any(unicodedata.bidirectional(character) in ("R", "AL") for character in text)
    has_missing_glyph = any(ord(character) not in character_map for character in text)
    if (is_right_to_left and not features.check("raqm")) or has_missing_glyph:
        text = "(see the text)"
    return textwrap.fill(text, width, max_lines=max_lines, placeholder="…")


@cache
def _load_font(size: int = _CAPTION_FONT_SIZE) -> ImageFont.FreeTypeFont:
    """Return Matplotlib's bundled DejaVu Sans at `size` pixels."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


@cache
def _load_character_map() -> Mapping[int, int]:
    """Return the font's glyph index for each code point that it supports."""
    from matplotlib.ft2font import FT2Font

    return FT2Font(str(_load_font().path)).get_charmap()
