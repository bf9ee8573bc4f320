"""The grid game's networks depend neither on the candidates' order nor on the rest of a batch."""

import pytest
import torch
from helpers import make_dice

from refgame.agents import Decoding, load_listener, load_speaker
from refgame.games import load_game

TEXTS = ["top left is blue", "", "no red", "bottom row green , pink , grey"]


@pytest.fixture(autouse=True)
def _disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def grid_game():
    return load_game("grids")


@pytest.mark.parametrize("name", ["l0", "l1", "best"])
def test_listener_is_equivariant_to_the_order_of_the_grids(grid_game, name):
    listener = load_listener(name, grid_game)
    context = grid_game.deal(make_dice(4)).context
    order = torch.tensor([2, 0, 1]).expand(4, -1)
    expected = listener.listen(context, grid_game.read(TEXTS), make_dice(4))[..., order[0]]
    actual = listener.listen(context.reorder_candidates(order), grid_game.read(TEXTS), make_dice(4))
    assert torch.allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["l0", "best"])
def test_long_message_in_the_batch_changes_no_other_round(grid_game, name):
    listener = load_listener(name, grid_game)
    context = grid_game.deal(make_dice(5)).context
    expected = listener.listen(context[:4], grid_game.read(TEXTS), make_dice(4))
    actual = listener.listen(context, grid_game.read([*TEXTS, "very " * 60 + "blue"]), make_dice(5))
    assert torch.allclose(actual[:4], expected, atol=1e-4)
    assert actual[1].exp().tolist() == [pytest.approx([1 / 3] * 3)]  # the empty message


@pytest.mark.parametrize("name", ["l0", "best"])
@pytest.mark.parametrize(("text", "expected_index"), [("top left is red", 0), ("top right red", 1), ("red center", 2)])
def test_listener_finds_the_named_cell(grid_game, name, text, expected_index):
    names = [" ".join("#ff0000" if cell == red_cell else "#2060df" for cell in range(9)) for red_cell in (0, 2, 4)]
    context = grid_game.make_context([[grid_game.parse_candidate(grid_name, None) for grid_name in names]])
    assert (
        load_listener(name, grid_game).listen(context, grid_game.read([text]), make_dice(1)).argmax() == expected_index
    )


def test_stepwise_decoding_matches_teacher_forcing(grid_game):
    speaker = load_speaker("s0", grid_game)
    rounds = grid_game.deal(make_dice(3))
    messages, actual = speaker.speak_and_score(rounds.context, rounds.target, Decoding(8, True, 2), make_dice(3))
    assert torch.allclose(actual, speaker.score(rounds.context, rounds.target, messages, 8), atol=1e-3)
