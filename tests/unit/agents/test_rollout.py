"""A choice among tied candidates is counted as a guess."""

import pytest
from helpers import load_episodes

from refgame.experiments import RunFolder, play


@pytest.mark.parametrize("listener", ["fakes.ZeroWeightListener", "l2@fakes.ZeroWeightListener"])
def test_guesses_are_counted(colors, tmp_path, listener):
    with RunFolder(tmp_path) as run_folder:
        results = play(colors, "s0", listener, run_folder, episodes=20, judges=False)
    assert len(load_episodes(tmp_path)) == 20
    assert results["guessed_rounds"] == 20
    assert "guessed" in " ".join(results["notes"])


@pytest.mark.parametrize("listener", ["l0", "l60"])
def test_choice_with_a_nonzero_margin_is_not_a_guess(colors, listener):
    assert play(colors, "s0", listener, episodes=20, judges=False)["guessed_rounds"] == 0
