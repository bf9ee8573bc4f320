"""The colours-in-context game of Monroe, Hawkins, Goodman & Potts (2017)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from refgame.games.base import Game
from refgame.games.rng import Dice
from refgame.games.rounds import Context
from refgame.utils.config import get_setting_specs

from .config import COLORS, ColorSettings
from .corpora import ColorCorpusReader
from .parsing import parse_color
from .provenance import ColorProvenance
from .renderer import ColorRenderer
from .sampling import (
    build_near_mask,
    build_palette,
    compute_rounded_distance,
    is_near_distance,
    is_valid_distance,
    list_conditions,
    sample_color_triples,
    sample_colors_around_target,
)
from .space import compute_ciede2000, convert_rgb_to_lab, format_hex_codes, quantize_rgb
from .tokenizer import tokenize_color_message


class ColorGame(Game):
    """The colour game: the listener selects the target among `context_size` colours.

    Two colours are near if their CIEDE2000 distance is from 5 to 19. With three colours, all pairs are near in a
    `close` round, none in a `far` round, and only the target and one distractor in a `split` round. With any other
    number, only the distances to the target are constrained, and half of the distractors are near it in a `split`
    round. With two colours there is no `split` condition.

    Args:
        context_size: the number of colours per round.
        max_words: the maximum number of words per message.
        data: a directory that contains the corpus as `colors/filteredCorpus.csv`.

    >>> ColorGame(context_size=2).conditions
    ('far', 'close')
    """

    prefers_pictures = False
    is_deterministic = True
    is_thread_safe = True
    is_slow = False
    name = "colors"
    kit = COLORS
    renderer_class = ColorRenderer
    corpus_reader_class = ColorCorpusReader
    provenance_class = ColorProvenance
    feature_range = (0.0, 1.0)  # the features are sRGB channels

    def __init__(
        self,
        context_size: int = ColorSettings.context_size,
        max_words: int | None = None,
        data: Path | str | None = None,
    ) -> None:
        default_max_words = get_setting_specs(ColorSettings)["max_words"].effective_default
        super().__init__(context_size, max_words, default_max_words, data)
        self.conditions = list_conditions(context_size)

    def draw(self, condition: Tensor, dice: Dice) -> Context:
        """Sample colours that satisfy `condition [round]`, an index into `conditions`. The target is first."""
        palette_rgb, palette_lab = build_palette(condition.device)
        near_mask = build_near_mask(condition, self.conditions, self.context_size - 1)
        sample_colors = sample_color_triples if self.context_size == 3 else sample_colors_around_target
        palette_indices = sample_colors(palette_lab, near_mask, dice)  # [round, candidate]
        return Context(palette_rgb[palette_indices])

    def parse_candidate(self, cell: str, base_directory: Path | None) -> tuple[float, ...]:
        """Return the sRGB channels, from 0 to 1, of the colour written in `cell`."""
        return parse_color(cell)

    def make_context(self, candidates: Sequence[Sequence[tuple[float, ...]]]) -> Context:
        """Return the context of the sRGB colours `candidates [round][candidate]`, quantized to 8 bits per channel."""
        return Context(quantize_rgb(torch.tensor(candidates, dtype=torch.float64)))

    def classify_contexts(self, context: Context) -> np.ndarray:
        """Return the condition name of each round of `context`, whose target is first; "other" if none applies."""
        lab = convert_rgb_to_lab(context.features).round()
        target_distances = compute_rounded_distance(lab[:, :1], lab[:, 1:])  # [round, distractor]
        near_mask = is_near_distance(target_distances)
        near_counts = near_mask.sum(-1)
        is_close = near_counts == context.size - 1
        is_valid = is_valid_distance(target_distances, near_mask).all(-1)
        if context.size == 3:
            distractor_distances = compute_rounded_distance(lab[:, 1], lab[:, 2])
            is_valid &= is_valid_distance(distractor_distances, is_close)
        masks = [~is_valid.numpy(), is_close.numpy(), near_counts.numpy() > 0]
        return np.select(masks, ["other", "close", "split"], "far")

    def names(self, context: Context) -> list[list[str]]:
        """Return the `#rrggbb` code `[round][candidate]` of each colour of `context`."""
        return format_hex_codes(context.features).tolist()

    def picture(self, name: str) -> Image.Image:
        """Return a square filled with the colour `name`."""
        return Image.new("RGB", (96, 96), name)

    def distances(self, features: Tensor) -> Tensor:
        """Return the CIEDE2000 distances `[color, color]` between the sRGB `features [color, channel]`."""
        lab = convert_rgb_to_lab(features)
        return compute_ciede2000(lab[:, None], lab[None])

    def tokenize(self, text: str) -> list[str]:
        """Return the words of `text` under Monroe et al.'s tokenization."""
        return tokenize_color_message(text)
