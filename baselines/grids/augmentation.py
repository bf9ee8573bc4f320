"""Data augmentation for the grid game. Every function returns a new dataset for one epoch."""

import random
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from refgame.baselines.colors.augmentation import jitter_colors
from refgame.experiments.supervised.dataset import MessageDataset, PackedMessages
from refgame.games import Context
from refgame.games.grids.game import split_cells
from refgame.games.grids.sampling import CELL_COUNT, GRID_SIDE


def _make_swaps(*word_pairs: tuple[str, str]) -> dict[str, str]:
    return dict(word_pairs) | {second: first for first, second in word_pairs}


_HORIZONTAL_SWAPS = _make_swaps(("left", "right"))
_VERTICAL_SWAPS = _make_swaps(("top", "bottom"), ("upper", "lower"), ("above", "below"))
_DIAGONAL_SWAPS = _make_swaps(("top", "left"), ("bottom", "right"), ("row", "column")) | {
    "upper": "left",
    "lower": "right",
}
# These words refer to positions in ways that no swap of words can reflect.
_ASYMMETRIC_WORDS = {
    *"123456789>",
    *("first", "second", "third", "last", "1st", "2nd", "3rd", "then", "to", "next", "across", "side"),
    *("under", "underneath", "down", "up", "vertical", "horizontal", "rt", "lf", "lt", "bot"),
}
POSITION_WORDS = {*_HORIZONTAL_SWAPS, *_VERTICAL_SWAPS, "middle", "center"}
_TRANSPOSITION_PROBABILITY = 0.3
_WORD_DROPOUT_PROBABILITY = 0.05


def reflect_grids(dataset: MessageDataset, rng: random.Random, use_transposition: bool) -> MessageDataset:
    """Reflect random rounds of `dataset`, and swap the English words of position in their messages to match.

    Transposition gives unidiomatic messages such as "left top", so it suits listeners but not speakers.
    """
    reflections = [_reflect_message(words, rng, use_transposition) for words in dataset.packed_messages.to_word_lists()]
    word_lists, cell_orders = zip(*reflections, strict=True)
    cells = split_cells(dataset.context.features)  # [round, candidate, cell, channel]
    reflected_cells = cells.take_along_dim(torch.stack(cell_orders).to(cells.device)[:, None, :, None], 2)
    return replace(_replace_messages(dataset, word_lists), context=Context(reflected_cells.flatten(2)))


def _reflect_message(words: list[str], rng: random.Random, use_transposition: bool) -> tuple[list[str], Tensor]:
    """Return `words` after a random reflection, and for each cell of the reflected grid its index in the original.

    A reflection applies only if the message has a word that it swaps. So "top row red, blue, green" is never reversed.
    """
    cell_order = torch.arange(CELL_COUNT).view(GRID_SIDE, GRID_SIDE)
    if not _ASYMMETRIC_WORDS.isdisjoint(words):
        return words, cell_order.flatten()
    for swaps, axis in ((_HORIZONTAL_SWAPS, 1), (_VERTICAL_SWAPS, 0)):
        if not swaps.keys().isdisjoint(words) and rng.random() < 0.5:
            words = [swaps.get(word, word) for word in words]
            cell_order = cell_order.flip(axis)
    can_transpose = not _DIAGONAL_SWAPS.keys().isdisjoint(words) and {"above", "below"}.isdisjoint(words)
    if use_transposition and can_transpose and rng.random() < _TRANSPOSITION_PROBABILITY:
        words = [_DIAGONAL_SWAPS.get(word, word) for word in words]
        cell_order = cell_order.T
    return words, cell_order.flatten()


def drop_words(dataset: MessageDataset, rng: random.Random) -> MessageDataset:
    """Remove random words of the messages of `dataset`, but no word of position, and never all of a message."""
    word_lists = []
    for words in dataset.packed_messages.to_word_lists():
        sampled_words = [word for word in words if word in POSITION_WORDS or rng.random() > _WORD_DROPOUT_PROBABILITY]
        word_lists.append(sampled_words or words)
    return _replace_messages(dataset, word_lists)


def jitter_cells(dataset: MessageDataset) -> MessageDataset:
    """Shift the colours of `dataset` slightly. A cell that is equal in all grids of a round stays so."""
    colors = split_cells(dataset.context.features).transpose(1, 2).flatten(0, 1)  # [round * cell, candidate, channel]
    jittered_colors = jitter_colors(Context(colors)).features
    is_shared = (colors == colors[:, :1]).flatten(1).all(1)
    jittered_colors = torch.where(is_shared[:, None, None], jittered_colors[:, :1], jittered_colors)
    features = jittered_colors.unflatten(0, (-1, CELL_COUNT)).transpose(1, 2).flatten(2)
    return replace(dataset, context=Context(features))


def _replace_messages(dataset: MessageDataset, word_lists: Sequence[list[str]]) -> MessageDataset:
    packed_messages = PackedMessages.from_word_lists(word_lists, dataset.packed_messages.vocabulary.separator)
    return replace(dataset, packed_messages=packed_messages.to(dataset.target.device))
