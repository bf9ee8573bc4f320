"""The reward function of the pretrained speaker `tuned`, which penalizes colour words that are false of the target."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from refgame.agents.serialization import WEIGHTS_DIRECTORY
from refgame.games.colors.tokenizer import tokenize_color_message
from refgame.utils.io import read_json

from .word_ranges import decode_range_mask, find_cell_indices

_FALSE_MESSAGE_PENALTY = 0.2


def reward(episode: dict[str, Any]) -> float:
    """Return `episode["reward"]`, minus a penalty if the message has colour words and none is true of the target.

    Messages of every length are checked, so a speaker cannot avoid the penalty by adding a filler word.
    """
    color_words = _find_color_words(episode["message"])
    if not color_words:
        return episode["reward"]
    target_color = episode["context"][episode["target"]]
    if color_words.isdisjoint(_find_true_words(target_color)):
        return episode["reward"] - _FALSE_MESSAGE_PENALTY
    return episode["reward"]


@cache
def _load_range_masks() -> dict[str, np.ndarray]:
    """Return the `[cell]` mask of each colour word's range in human messages."""
    word_ranges = read_json(WEIGHTS_DIRECTORY / "colors" / "word_colors.json")["ranges"]
    return {word: decode_range_mask(word_range) for word, word_range in word_ranges.items()}


@lru_cache(maxsize=2**16)
def _find_color_words(message: str) -> frozenset[str]:
    """Return the words of `message` that have a range."""
    return frozenset(tokenize_color_message(message)).intersection(_load_range_masks())


@cache
def _find_true_words(hex_color: str) -> frozenset[str]:
    """Return the words whose range contains `hex_color`, or all colour words if it lies in no cell."""
    rgb = torch.tensor([list(bytes.fromhex(hex_color[1:]))]) / 255
    [cell_index] = find_cell_indices(rgb)
    return frozenset(word for word, mask in _load_range_masks().items() if cell_index < 0 or mask[cell_index])
