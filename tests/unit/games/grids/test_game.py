"""The grid game's dealer, checked against the recorded rounds, and its candidates."""

import pytest
import torch
from helpers import make_dice

from refgame.games import InputError, load_corpus, load_game
from refgame.games.colors.space import compute_ciede2000, convert_rgb_to_lab
from refgame.games.grids.game import split_cells
from refgame.games.rendering import render_episode_line

GRID_NAME = "#ff0000 #00ff00 #0000ff #111111 #222222 #333333 #444444 #555555 #666666"


@pytest.fixture(scope="module")
def grid_game():
    return load_game("grids")


def compute_pair_distances(rounds, condition):
    """Return `[round, pair, cell]`: the target to its nearer and farther distractor, and between the distractors."""
    context = rounds[rounds.condition == rounds.conditions.index(condition)].get_target_first_context()
    lab = convert_rgb_to_lab(split_cells(context.features))
    distances = compute_ciede2000(lab[:, [0, 0, 1]], lab[:, [1, 2, 2]])
    is_swapped = distances[:, 0].sum(-1) > distances[:, 1].sum(-1)
    return torch.where(is_swapped[:, None, None], distances[:, [1, 0, 2]], distances)


@pytest.mark.parametrize(
    ("condition", "expected_near"), [("far", [0, 0, 0]), ("split", [1, 0, 0]), ("close", [1, 1, 1])]
)
def test_differing_cells_satisfy_the_condition(grid_game, condition, expected_near):
    distances = compute_pair_distances(grid_game.deal(make_dice(300)), condition)
    differing_mask = distances[:, 0] > 0
    assert differing_mask.any(-1).all()
    for pair_distances, is_near in zip(distances.unbind(1), expected_near, strict=True):
        assert (pair_distances > 0).equal(differing_mask)
        # The generator rounds CIELAB values first, which moves a few distances between near-greys by several units.
        low, high = pair_distances[differing_mask].quantile(torch.tensor([0.01, 0.99]))
        assert low > (4 if is_near else 19)
        assert (high < 20.5) == is_near


@pytest.mark.slow
@pytest.mark.data("grids")
@pytest.mark.parametrize("condition", ["far", "split", "close"])
def test_dealt_rounds_are_distributed_as_the_recorded_ones(grid_game, condition):
    actual = compute_pair_distances(grid_game.deal(make_dice(9000)), condition)
    expected = compute_pair_distances(load_corpus(grid_game)["train"], condition)
    count_fractions = [(distances[:, 0] > 0).sum(-1).bincount() / len(distances) for distances in (actual, expected)]
    assert count_fractions[0].tolist() == pytest.approx(count_fractions[1].tolist(), abs=0.03)
    quantiles = torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95])
    for actual_pair, expected_pair in zip(actual.unbind(1), expected.unbind(1), strict=True):
        expected_quantiles = expected_pair[expected_pair > 0].quantile(quantiles).tolist()
        assert actual_pair[actual_pair > 0].quantile(quantiles).tolist() == pytest.approx(expected_quantiles, rel=0.04)


@pytest.mark.parametrize("context_size", [2, 3, 6])
def test_classification_recovers_the_dealt_conditions(context_size):
    game = load_game("grids", context_size=context_size)
    rounds = game.deal(make_dice(200))
    expected = [game.conditions[index] for index in rounds.condition]
    assert (game.classify_contexts(rounds.get_target_first_context()) == expected).mean() > 0.98


def test_name_lists_the_cells_row_by_row(grid_game):
    context = grid_game.make_context([[grid_game.parse_candidate(GRID_NAME.upper(), None)]])
    assert grid_game.names(context) == [[GRID_NAME]]
    picture = grid_game.picture(GRID_NAME).resize((3, 3), resample=0)
    assert picture.getpixel((2, 0)) == (0, 0, 255)
    assert picture.getpixel((0, 1)) == (0x11, 0x11, 0x11)


def test_terminal_shows_every_cell(grid_game):
    line = render_episode_line(grid_game, {"context": [GRID_NAME], "target": 0, "choice": 0, "message": "red"})
    assert [span.style for span in line.spans] == [f"on {code}" for code in GRID_NAME.split()]


def test_quoted_code_is_a_leak(grid_game):
    assert grid_game.renderer.has_identifier_leak("centre is #222222", [GRID_NAME])
    assert not grid_game.renderer.has_identifier_leak("centre is dark", [GRID_NAME])


@pytest.mark.parametrize(("cell", "expected_message"), [("#ff0000", "9 hex codes"), (GRID_NAME[:-2] + "zz", "#6666zz")])
def test_invalid_grid_is_rejected(grid_game, cell, expected_message):
    with pytest.raises(InputError, match=expected_message):
        grid_game.parse_candidate(cell, None)
