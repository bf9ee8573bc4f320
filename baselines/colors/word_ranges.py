"""The range of colours that humans use each colour word for, and how often a speaker uses a word outside its range.

The corpus's colours have one lightness, and are divided into a grid of cells by hue and saturation. A range is a set of
cells, stored as a hexadecimal bit mask. Only one-word messages count: in a longer one, such as "not blue", a word need
not be true of the target.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refgame.games.colors.sampling import is_outside_corpus_lightness
from refgame.games.colors.space import compute_ciede2000, convert_hsl_to_rgb, convert_rgb_to_lab

HUE_BIN_COUNT = 72
SATURATION_BIN_COUNT = 20
_KERNEL_BANDWIDTH = 3.0  # of the Gaussian smoothing kernel, in CIEDE2000 units
_OUTLIER_FRACTION = 0.02  # of the human uses of a word lie outside its range
_MIN_USE_COUNT = 50
_MAX_RANGE_FRACTION = 0.5  # of all cells. A word with a wider range, such as "darker", is not a colour word


def estimate_word_ranges(messages: Sequence[Sequence[str]], targets: Tensor) -> dict[str, str]:
    """Return the range of each colour word in the human `messages` about the sRGB `targets [message, 3]`.

    A range holds the cells in which the kernel-smoothed probability of the word exceeds a threshold.
    """
    cell_centers = _compute_cell_centers()
    cell_count = len(cell_centers)
    distances = compute_ciede2000(cell_centers[:, None], cell_centers[None])  # [cell, cell]
    kernel = (-0.5 * (distances / _KERNEL_BANDWIDTH) ** 2).exp().numpy()
    cell_indices = find_cell_indices(targets)
    smoothed_round_counts = kernel @ np.bincount(cell_indices[cell_indices >= 0], minlength=cell_count)
    single_words = _get_single_words(messages, cell_indices)

    word_ranges = {}
    for word, use_count in Counter(filter(None, single_words)).most_common():
        if use_count < _MIN_USE_COUNT:
            continue
        word_cells = cell_indices[single_words == word]
        smoothed_use_counts = kernel @ np.bincount(word_cells, minlength=cell_count)
        # Leave one out: a use does not count towards the probability in its own cell.
        use_probabilities = (smoothed_use_counts[word_cells] - 1) / smoothed_round_counts[word_cells]
        threshold = np.quantile(use_probabilities, _OUTLIER_FRACTION)
        range_mask = smoothed_use_counts > threshold * smoothed_round_counts
        if range_mask.mean() <= _MAX_RANGE_FRACTION:
            word_ranges[word] = np.packbits(range_mask).tobytes().hex()
    return word_ranges


def compute_misuse(
    word_ranges: Mapping[str, str], messages: Sequence[Sequence[str]], targets: Tensor
) -> dict[str, Any]:
    """Return the fraction of one-word `messages` whose target is outside the word's range, overall and by word.

    `targets` is `[message, 3]` sRGB. `bare_color_words` counts the messages that are one word of `word_ranges`.
    """
    cell_indices = find_cell_indices(targets)
    single_words = _get_single_words(messages, cell_indices)
    misuse_masks = {}  # word -> [use]
    for word, _ in Counter(word for word in single_words if word in word_ranges).most_common():
        word_cells = cell_indices[single_words == word]
        misuse_masks[word] = 1 - decode_range_mask(word_ranges[word])[word_cells]
    use_count = sum(map(len, misuse_masks.values()))
    misuse = None
    if use_count >= 2 * _MIN_USE_COUNT:
        misuse = float(np.concatenate(list(misuse_masks.values())).mean())
    misuse_by_word = {word: float(mask.mean()) for word, mask in misuse_masks.items() if len(mask) >= _MIN_USE_COUNT}
    return {"misuse": misuse, "misuse_by_word": misuse_by_word, "bare_color_words": use_count}


def decode_range_mask(word_range: str) -> np.ndarray:
    """Return the hexadecimal `word_range` as a `[cell]` array that is 1 inside the range and 0 outside."""
    return np.unpackbits(np.frombuffer(bytes.fromhex(word_range), np.uint8))


def find_cell_indices(colors: Tensor) -> np.ndarray:
    """Return the nearest cell of each of the sRGB `colors [color, 3]`, or −1 if its lightness is not the corpus's."""
    distances = torch.cdist(convert_rgb_to_lab(colors).float(), _compute_cell_centers().float())  # [color, cell]
    return distances.argmin(1).masked_fill(is_outside_corpus_lightness(colors), -1).numpy()


def _get_single_words(messages: Sequence[Sequence[str]], cell_indices: np.ndarray) -> np.ndarray:
    """Return each message's only word, or "" if it does not have exactly one or its target lies in no cell."""
    single_words = np.array([words[0] if len(words) == 1 else "" for words in messages], object)
    return np.where(cell_indices >= 0, single_words, "")


@cache
def _compute_cell_centers() -> Tensor:
    """Return the `[cell, 3]` CIELAB colours of the cells' centres, ordered by hue and then by saturation."""
    hue_centers = (torch.arange(HUE_BIN_COUNT) + 0.5) / HUE_BIN_COUNT
    saturation_centers = (torch.arange(SATURATION_BIN_COUNT) + 0.5) / SATURATION_BIN_COUNT
    hue, saturation = torch.cartesian_prod(hue_centers, saturation_centers).unbind(-1)
    hsl = torch.stack([hue, saturation, torch.full_like(hue, 0.5)], -1)
    return convert_rgb_to_lab(convert_hsl_to_rgb(hsl))
