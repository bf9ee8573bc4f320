"""The results of the tasks have the keys that `result_types.py` declares."""

import pandas as pd
import pytest

from refgame.experiments import crossplay, fit, play
from refgame.experiments.result_types import CrossplayResults, FitResults, LanguageMetrics, PairResults


def assert_keys_match(results, result_type):
    assert type(results) is dict
    assert result_type.__required_keys__ - results.keys() == set()
    assert results.keys() - result_type.__annotations__.keys() == set()


@pytest.mark.parametrize("settings", [{}, {"repetitions": 2}], ids=["single_rounds", "repeated_games"])
def test_play_returns_the_declared_keys(settings):
    results = play("objects", episodes=5, **settings)
    assert_keys_match(results, PairResults)
    assert_keys_match(results["language"], LanguageMetrics)


def test_crossplay_returns_the_declared_keys():
    results = crossplay("objects", ["s0", "s1"], ["l0", "l2"], episodes=5)
    assert_keys_match(results, CrossplayResults)
    assert_keys_match(results["pairs"]["s1"]["l2"], PairResults)


def test_fit_returns_the_declared_keys():
    rounds = pd.DataFrame({"target": "blue circle", "distractor1": "blue square", "message": ["circle", "blue"]})
    assert_keys_match(fit("objects", "s1", rounds=rounds), FitResults)
