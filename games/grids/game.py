"""The colour-grid game of McDowell & Goodman (2019), "Learning from omission"."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from refgame.games.base import Game
from refgame.games.colors.parsing import parse_color
from refgame.games.colors.provenance import ColorProvenance
from refgame.games.colors.sampling import build_near_mask, build_palette, list_conditions
from refgame.games.colors.space import compute_ciede2000, convert_rgb_to_lab, format_hex_codes, quantize_rgb
from refgame.games.colors.tokenizer import tokenize_color_message
from refgame.games.rng import Dice
from refgame.games.rounds import Context
from refgame.utils.config import get_setting_specs
from refgame.utils.errors import InputError

from .config import GRIDS, GridSettings
from .corpus_reader import GridCorpusReader
from .renderer import GridRenderer
from .sampling import CELL_COUNT, GRID_SIDE, MIN_FAR_DISTANCE, sample_grids

_CELL_SIDE_PIXELS = 64


def split_cells(features: Tensor) -> Tensor:
    """Return the sRGB colours `[..., cell, channel]` of the grids `features [..., 27]`, row by row."""
    return features.unflatten(-1, (CELL_COUNT, 3))


class GridGame(Game):
    """The grid game: the listener selects the target among `context_size` grids of 3 × 3 colours.

    The grids of a round differ in one to nine cells. In each of those, the colours satisfy the round's condition as in
    `ColorGame`. A grid's name is its nine hex codes, row by row, with spaces between them.

    Args:
        context_size: the number of grids per round.
        max_words: the maximum number of words per message.
        data: a directory that contains the corpus as `grids/games.jsonl` and `grids/splits.json`.

    >>> GridGame().deal(Dice.for_episodes(0, range(5))).context.features.shape
    torch.Size([5, 3, 27])
    """

    prefers_pictures = False
    is_deterministic = True
    is_thread_safe = True
    is_slow = False
    name = "grids"
    kit = GRIDS
    renderer_class = GridRenderer
    corpus_reader_class = GridCorpusReader
    provenance_class = ColorProvenance
    feature_range = (0.0, 1.0)  # the features are the sRGB channels of each cell

    def __init__(
        self,
        context_size: int = GridSettings.context_size,
        max_words: int | None = None,
        data: Path | str | None = None,
    ) -> None:
        default_max_words = get_setting_specs(GridSettings)["max_words"].effective_default
        super().__init__(context_size, max_words, default_max_words, data)
        self.conditions = list_conditions(context_size)

    def draw(self, condition: Tensor, dice: Dice) -> Context:
        """Sample grids that satisfy `condition [round]`, an index into `conditions`. The target is first."""
        palette_rgb, palette_lab = build_palette(condition.device)
        near_mask = build_near_mask(condition, self.conditions, self.context_size - 1)
        palette_indices = sample_grids(palette_lab, near_mask, dice)  # [round, candidate, cell]
        return Context(palette_rgb[palette_indices].flatten(2))

    def parse_candidate(self, cell: str, base_directory: Path | None) -> tuple[float, ...]:
        """Return the 27 sRGB channels, from 0 to 1, of the nine colours that are written in `cell`."""
        codes = cell.split()
        if len(codes) != CELL_COUNT:
            raise InputError(
                f"{cell!r:.100} is not a grid: write {CELL_COUNT} hex codes, row by row, with spaces between them"
            )
        return tuple(channel for code in codes for channel in parse_color(code))

    def make_context(self, candidates: Sequence[Sequence[tuple[float, ...]]]) -> Context:
        """Return the context of the grids `candidates [round][candidate]`, quantized to 8 bits per channel."""
        return Context(quantize_rgb(torch.tensor(candidates, dtype=torch.float64)))

    def classify_contexts(self, context: Context) -> np.ndarray:
        """Return the condition name of each round of `context`, whose target is first.

        A distractor is near if the cells in which it differs from the target are near on average. A round in which a
        distractor equals the target is "other".
        """
        lab = convert_rgb_to_lab(split_cells(context.features))
        distances = compute_ciede2000(lab[:, :1], lab[:, 1:])  # [round, distractor, cell]
        differing_counts = (lab[:, :1] != lab[:, 1:]).any(-1).sum(-1)  # [round, distractor]
        near_mask = distances.sum(-1) < (MIN_FAR_DISTANCE - 0.5) * differing_counts
        masks = [(differing_counts == 0).any(-1), near_mask.all(-1), near_mask.any(-1)]
        return np.select([mask.numpy() for mask in masks], ["other", "close", "split"], "far")

    def names(self, context: Context) -> list[list[str]]:
        """Return the nine `#rrggbb` codes of each grid of `context`, joined by spaces, as `[round][candidate]`."""
        codes = format_hex_codes(split_cells(context.features)).tolist()  # [round][candidate][cell]
        return [[" ".join(grid_codes) for grid_codes in round_codes] for round_codes in codes]

    def picture(self, name: str) -> Image.Image:
        """Return the grid `name` as a square image."""
        image = Image.new("RGB", (GRID_SIDE * _CELL_SIDE_PIXELS,) * 2)
        canvas = ImageDraw.Draw(image)
        for index, code in enumerate(name.split()):
            row, column = divmod(index, GRID_SIDE)
            left = column * _CELL_SIDE_PIXELS
            top = row * _CELL_SIDE_PIXELS
            canvas.rectangle((left, top, left + _CELL_SIDE_PIXELS, top + _CELL_SIDE_PIXELS), code)
        return image

    def distances(self, features: Tensor) -> Tensor:
        """Return `[grid, grid]`: the mean CIEDE2000 distance over the cells of each pair of `features [grid, 27]`."""
        lab_by_cell = convert_rgb_to_lab(split_cells(features)).unbind(1)
        return sum(compute_ciede2000(lab[:, None], lab[None]) for lab in lab_by_cell) / torch.tensor(CELL_COUNT)

    def tokenize(self, text: str) -> list[str]:
        """Return the words of `text`, as in the colour game."""
        return tokenize_color_message(text)
