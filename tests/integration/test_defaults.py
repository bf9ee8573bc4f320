"""The default training recipe of S0, and the recipe of a comparison that release 0.2.0 started."""

import pytest

from refgame.baselines.colors.recipes import MODEL_SPECS
from refgame.experiments import RunFolder
from refgame.experiments.evaluation.human_estimate import HumanSuccessEstimator
from refgame.experiments.supervised.maximum_likelihood import TrainingConfig
from refgame.games import InputError


def test_s0_default_recipe_matches_pretrained_agent():
    _, training_config = MODEL_SPECS["s0"]
    assert training_config == TrainingConfig(epochs=14, batch_size=64, learning_rate=0.008, weight_decay=0.2)


@pytest.mark.data("colors")
@pytest.mark.usefixtures("single_process")
@pytest.mark.parametrize(("is_resumed", "expected_batch_size"), [(False, 64), (True, 128)])
def test_comparison_started_by_0_2_0_keeps_its_batch_size(cli, monkeypatch, is_resumed, expected_batch_size):
    def raise_batch_size(agent, dataset, training_config, *args, **kwargs):
        raise InputError(str(training_config.batch_size))

    monkeypatch.setattr("refgame.baselines.colors.recipes.train_supervised", raise_batch_size)
    monkeypatch.setattr("refgame.experiments.papers.comparison._train_scratch_arm", lambda replicate: iter(()))
    monkeypatch.setattr(HumanSuccessEstimator, "score_recorded_messages", lambda estimator: None)
    if is_resumed:
        with RunFolder("comparison") as run_folder:
            fingerprint = {"seed": 0, "seeds": 1, "shares": [0.05], "episodes": None, "game": "colors"}
            run_folder.begin("compare", fingerprint)
            run_folder.logbook.save_state("seed0/success alone 0 best", {"result": {}})

    error_line = cli.capture_error("task=compare", "seeds=1", "shares=[0.05]", "out=comparison", f"resume={is_resumed}")
    assert error_line == f"error: {expected_batch_size}"
