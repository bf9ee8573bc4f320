"""The adaptive listener's treatment of negation."""

import pandas as pd
import pytest

from refgame.experiments import play


def test_word_and_its_negation_are_distinct_precedents():
    rows = [("beard", "hat", "not hat", 1), ("hat", "beard", "hat", 1), ("hat", "beard", "hat", 2)]
    rounds = pd.DataFrame(rows, columns=["target", "distractor1", "message", "repetition"]).assign(game=1)
    assert play("objects", "human", "adaptive", rounds=rounds)["perplexity"] == pytest.approx(1, abs=0.01)
