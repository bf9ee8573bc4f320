"""The object game's splits and pictures."""

import math

import pytest
from helpers import make_dice

from refgame.games import load_game


def sample_object_names(game, round_count):
    context = game.deal(make_dice(round_count)).context
    return {name for names in game.names(context) for name in names}


@pytest.mark.parametrize("attributes", [[4, 4, 4], [4, 4], [2, 50], [12, 3, 3, 2]])
def test_held_out_objects_are_new_combinations_of_training_words(attributes):
    object_count = math.prod(attributes)
    train_names, dev_names, test_names = (
        sample_object_names(load_game("objects", attributes=attributes, split=split), 2000)
        for split in ("train", "dev", "test")
    )
    assert len(train_names) + len(dev_names) + len(test_names) == object_count
    assert len(train_names | dev_names | test_names) == object_count
    assert len(test_names) == max(3, object_count // 10)
    assert len({word for name in train_names for word in name.split()}) == sum(attributes)


def test_every_object_has_a_distinct_picture():
    game = load_game("objects", attributes=[5, 3, 7])
    names = sample_object_names(game, 500)
    assert len(names) > 80
    assert len({game.picture(name).tobytes() for name in names}) == len(names)


def test_picture_has_the_objects_color():
    game = load_game("objects", attributes=[5, 3, 7])
    assert game.picture("small blue square").getpixel((96, 96)) == (0x1F, 0x5F, 0xD6)


def test_object_with_an_unknown_word_has_no_picture():
    assert load_game("objects", attributes=[5, 3, 7]).picture("blue hat") is None
