"""Augmented grid rounds stay true to their messages."""

import random

import pytest
import torch
from helpers import make_dice

from refgame.agents.grids.cells import compute_differing_mask
from refgame.baselines.grids.augmentation import jitter_cells, reflect_grids
from refgame.experiments.supervised.dataset import MessageDataset, PackedMessages
from refgame.games import Context, load_game
from refgame.games.grids.game import split_cells


def reflect_marked_grid(text, marked_cell):
    """Return the distinct (message, index of the marked cell) after 200 random reflections."""
    cells = torch.zeros(200, 2, 9, 3)
    cells[:, 0, marked_cell] = 1
    messages = PackedMessages.from_texts(load_game("grids"), [text] * 200)
    dataset = MessageDataset(Context(cells.flatten(2)), torch.zeros(200).long(), messages)
    dataset = reflect_grids(dataset, random.Random(0), use_transposition=True)
    marked_cells = split_cells(dataset.context.features)[:, 0, :, 0].argmax(-1).tolist()
    return set(zip(map(" ".join, dataset.packed_messages.to_word_lists()), marked_cells, strict=True))


def test_words_of_position_follow_the_reflected_cell():
    assert reflect_marked_grid("top middle", 1) == {
        ("top middle", 1),
        ("bottom middle", 7),
        ("left middle", 3),
        ("right middle", 5),
    }


@pytest.mark.parametrize("text", ["red blue green", "first on top"])
def test_message_with_an_implicit_position_is_not_reflected(text):
    assert reflect_marked_grid(text, 0) == {(text, 0)}


def test_jitter_keeps_shared_cells_equal():
    game = load_game("grids")
    rounds = game.deal(make_dice(50))
    dataset = MessageDataset(rounds.context, rounds.target, PackedMessages.from_texts(game, ["red"] * 50))
    features = jitter_cells(dataset).context.features
    assert 0 < (features - rounds.context.features).abs().mean() < 0.05
    assert not (compute_differing_mask(features) & ~compute_differing_mask(rounds.context.features)).any()
