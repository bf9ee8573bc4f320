"""Repeated games are split into blocks, and checkpointed within a block."""

import itertools

import pytest
import torch
from helpers import load_episodes, load_results

from refgame.experiments.evaluation import blocks
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.evaluation.settings import PlaySettings
from refgame.experiments.settings import resolve_game_and_settings


@pytest.mark.slow
def test_repeated_games_resume_from_last_step_with_identical_output(cli, monkeypatch):
    arguments = ["game=tangrams", "speaker=adaptive", "listener=adaptive", "repetitions=2", "episodes=8"]
    # 8 games of 20 rounds make two blocks of 20 steps.
    monkeypatch.setattr("refgame.experiments.evaluation.plan._SMALL_REPEATED_BLOCK_ROUND_COUNT", 80)
    expected_directory = cli(*arguments)

    play_step = blocks._play_step
    step_numbers = itertools.count(1)

    def interrupt_step_31(*args):
        if next(step_numbers) == 31:
            raise KeyboardInterrupt
        play_step(*args)

    monkeypatch.setattr(blocks, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(blocks, "_play_step", interrupt_step_31)
    with pytest.raises(SystemExit):
        cli(*arguments, "out=interrupted")
    assert len(load_episodes("interrupted")) == 80

    run_directory = cli(*arguments, "out=interrupted", "resume=true")
    assert next(step_numbers) == 42  # only the interrupted step was started twice
    assert (run_directory / "episodes.jsonl").read_bytes() == (expected_directory / "episodes.jsonl").read_bytes()
    actual = load_results(run_directory)
    expected = load_results(expected_directory)
    for key in ("ci95", "by_repetition", "words_by_repetition", "ruling_out", "judge_scores", "language"):
        assert actual[key] == expected[key], key


def test_default_repeated_games_span_at_least_four_blocks():
    game, settings = resolve_game_and_settings(
        "tangrams", PlaySettings, speaker="adaptive", listener="adaptive", repetitions=6
    )
    plan = EvaluationPlan.from_settings(game, settings)
    assert plan.get_max_block_size(torch.device("cpu"), has_checkpoints=True) <= plan.episode_count / 4
