"""`check_game` names the class and the defect of an invalid game."""

import random

import pytest

from examples.faces import Faces
from refgame.games import InputError, check_game


@pytest.mark.parametrize(
    ("method_name", "method", "expected_message"),
    [
        ("deal", lambda self, rng: "abc", "deal.*2 to 64 strings"),
        ("deal", lambda self, rng: [1, 2], "deal.*2 to 64 strings"),
        ("deal", lambda self, rng: ["a"], "deal.*2 to 64 strings"),
        ("deal", lambda self, rng: ["a", "a"], "target 'a'.*distractor"),
        ("deal", lambda self, rng: ["a", str(random.random())], "deal.*rng"),
        ("features", lambda self, name: [float("nan")], "features.*finite numbers"),
        ("features", lambda self, name: None if name == "hat" else [len(name)], "features.*for every candidate"),
        ("features", lambda self, name: "1 0", "features.*finite numbers"),
        ("features", lambda self, name: [1.0] * len(name), "features.*as many numbers"),
        ("features", lambda self, name: [random.random()], "different features"),
        ("features", lambda self, name: [1.0], "distractor.*target's features"),
        ("picture", lambda self, name: "face.png", "picture.*PIL image"),
    ],
)
def test_check_game_names_the_defect(method_name, method, expected_message):
    game_class = type("Broken", (Faces,), {method_name: method})
    with pytest.raises(InputError, match=f"^Broken.*{expected_message}"):
        check_game(game_class)
