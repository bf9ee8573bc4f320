"""A game's renderer, corpus reader and provenance refer to that game, also after it is copied or pickled."""

import copy
import pickle

import pytest

from refgame.games import ColorGame, load_game
from refgame.games.registry import GAMES
from refgame.games.renderer import Renderer
from refgame.games.rendering import render_episode_line

COPY_FUNCTIONS = {
    "copy": copy.copy,
    "pickle": lambda game: pickle.loads(pickle.dumps(game)),
    "on_part": lambda game: game.on_part("train"),
}


@pytest.mark.parametrize("method", COPY_FUNCTIONS)
@pytest.mark.parametrize("name", GAMES)
def test_components_of_a_copy_refer_to_the_copy(name, method):
    original_game = load_game(name)
    assert original_game.renderer.game is original_game
    assert original_game.corpus_reader.game is original_game
    assert original_game.provenance.game is original_game

    game = COPY_FUNCTIONS[method](original_game)
    assert game.renderer.game is game
    assert game.corpus_reader.game is game
    assert game.provenance.game is game


def test_a_subclass_replaces_one_component_and_inherits_the_others():
    class UpperCaseRenderer(Renderer):
        def get_candidate_label(self, name):
            return name.upper()

    class LabeledColorGame(ColorGame):
        renderer_class = UpperCaseRenderer

    game = LabeledColorGame()
    line = render_episode_line(game, {"context": ["#ff0000", "#0000ff"], "message": "red"})
    assert "#FF0000" in line.plain
    assert game.corpus_reader.is_custom_table(["clickstatus"])
