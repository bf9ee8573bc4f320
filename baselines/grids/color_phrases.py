"""Synthetic grid rounds, each made from a round of the colour game's corpus.

That corpus has more examples of colour words and comparatives than the grid corpus.
"""

import random

import torch

from refgame.experiments.supervised.dataset import MessageDataset, PackedMessages
from refgame.games import ColorGame, Context, Dice, Game, load_corpus
from refgame.games.grids.game import GridGame, split_cells
from refgame.games.grids.sampling import CELL_COUNT, GRID_SIDE

from .augmentation import POSITION_WORDS

_PHRASES_BY_CELL = [
    ("top left", "upper left", "left top"),
    ("top middle", "top center", "middle top"),
    ("top right", "upper right", "right top"),
    ("middle left", "left middle", "center left"),
    ("middle", "center", "middle middle", "very center"),
    ("middle right", "right middle", "center right"),
    ("bottom left", "lower left", "left bottom"),
    ("bottom middle", "bottom center", "middle bottom"),
    ("bottom right", "lower right", "right bottom"),
]
_TEMPLATES = ("{position} {color}", "{position} is {color}", "{color} {position}", "{color} in the {position}")
_ROW_NAMES = ("top", "middle", "bottom")
_COLUMN_NAMES = ("left", "middle", "right")
_ORDINALS = (("first", "1st"), ("second", "2nd"), ("third", "3rd", "last"))
_COORDINATE_TEMPLATES = (
    "{row_ordinal} row {column_ordinal} square",
    "{row_ordinal} row {column_ordinal} column",
    "row {row} column {column}",
    "{row}.{column}",
)
_COORDINATE_PROBABILITY = 0.15  # that a cell is named by its row and column numbers
_LINE_PROBABILITY = 0.25  # that a message lists the colours of a row or a column
_ROW_PROBABILITY = 0.6  # that such a line is a row
_MAX_COLOR_WORDS = 6


class ColorPhraseSampler:
    """Puts the three colours of a round of `split` into one cell of three grids, and names that cell in its message.

    Some grid rounds combine three colour rounds instead, in the cells of one row or column.

    Only short messages that the human listener understood are used. `game` provides the data directory, and
    `round_count` is the size of each sampled dataset.
    """

    def __init__(self, game: Game, split: str, round_count: int) -> None:
        self.round_count = round_count
        rounds = load_corpus(ColorGame(data=game.data))[split]
        word_lists = [game.tokenize(message) for message in rounds.require_messages()]
        is_simple = [len(words) <= _MAX_COLOR_WORDS and POSITION_WORDS.isdisjoint(words) for words in word_lists]
        keep_mask = torch.tensor(is_simple) & (rounds.require_choices() == rounds.target)
        color_rounds = rounds[keep_mask.nonzero()[:, 0]]
        self.colors = color_rounds.get_target_first_context().features  # [round, candidate, channel]
        self.color_texts = color_rounds.require_messages()
        self.game = GridGame()

    def sample_dataset(self, rng: random.Random) -> MessageDataset:
        """Return `round_count` rounds on the CPU, with the target first."""
        grid_rounds = self.game.deal(Dice.for_episodes(rng.getrandbits(60), range(self.round_count)))
        cells = split_cells(grid_rounds.get_target_first_context().features)  # [round, candidate, cell, channel]
        texts = []
        for round_cells in cells:
            cell_indices, template = _sample_line(rng) if rng.random() < _LINE_PROBABILITY else _sample_cell(rng)
            color_indices = rng.choices(range(len(self.colors)), k=len(cell_indices))
            round_cells[:, cell_indices] = self.colors[color_indices].transpose(0, 1)
            texts.append(template.format(*self.color_texts[color_indices]))
        target = torch.zeros(self.round_count, dtype=torch.long)
        return MessageDataset(Context(cells.flatten(2)), target, PackedMessages.from_texts(self.game, texts))


def _sample_cell(rng: random.Random) -> tuple[list[int], str]:
    """Return the index of a random cell in a list, and a message about it with `{}` for its colour."""
    cell_index = rng.randrange(CELL_COUNT)
    position = rng.choice(_PHRASES_BY_CELL[cell_index])
    if rng.random() < _COORDINATE_PROBABILITY:
        row, column = divmod(cell_index, GRID_SIDE)
        position = rng.choice(_COORDINATE_TEMPLATES).format(
            row=row + 1,
            column=column + 1,
            row_ordinal=rng.choice(_ORDINALS[row]),
            column_ordinal=rng.choice(_ORDINALS[column]),
        )
    return [cell_index], rng.choice(_TEMPLATES).format(position=position, color="{}")


def _sample_line(rng: random.Random) -> tuple[list[int], str]:
    """Return the cell indices of a random row or column, and a message about it with `{}` for each colour."""
    line_index = rng.randrange(GRID_SIDE)
    cell_indices = torch.arange(CELL_COUNT).view(GRID_SIDE, GRID_SIDE)
    if rng.random() < _ROW_PROBABILITY:
        name = rng.choice([_ROW_NAMES[line_index], rng.choice(_ORDINALS[line_index])]) + " row"
    else:
        name = rng.choice([_COLUMN_NAMES[line_index], rng.choice(_ORDINALS[line_index])]) + " column"
        cell_indices = cell_indices.T
    colors = rng.choice(["{} {} {}", "{} , {} , {}", "is {} , {} and {}"])
    return cell_indices[line_index].tolist(), f"{name} {colors}"
