"""The metrics and notes in an evaluation's results apply to the run that they describe."""

import pandas as pd
import pytest

from refgame.experiments import play


def test_success_without_words_is_reported_for_zipf_targets():
    results = play("objects", "random", zipf=2, episodes=50)
    assert results["language"]["success_without_words"] > 0.9


def test_success_without_words_is_omitted_for_repeated_games():
    results = play("objects", "random", zipf=2, episodes=5, repetitions=2)
    assert "success_without_words" not in results["language"]
    assert "without hearing" not in " ".join(results["notes"])


@pytest.mark.parametrize(
    ("listener", "uses_prior"), [("l0", False), ("adaptive@l0", False), ("l2", True), ("adaptive@l2", True)]
)
def test_unused_prior_note_appears_only_if_listener_ignores_prior(listener, uses_prior):
    row = {"target": "blue circle", "distractor1": "blue square", "message": "blue"}
    table = pd.DataFrame([row | {"prior_target": 0.9, "prior_distractor1": 0.1}])
    results = play("objects", "human", listener, rounds=table)
    has_note = "does not use the rounds' prior" in " ".join(results["notes"])
    assert (results["perplexity"] < 1.5) == uses_prior
    assert has_note != uses_prior
