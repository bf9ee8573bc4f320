"""Checkpoint selection at the end of a fine-tuning run."""

from types import SimpleNamespace

import pytest

from refgame.experiments.rl.settings import FinetuneSettings
from refgame.experiments.rl.trainer import FinetuneTrainer


@pytest.mark.parametrize(("final_partner_success", "expected_episodes"), [(0.96, 9), (0.76, 0)])
def test_selection_sums_the_validators_loss_and_the_partners_gain(final_partner_success, expected_episodes):
    curves = {"success/validator": {0: 0.92, 9: 0.88}, "success/partner1": {0: 0.75, 9: final_partner_success}}
    run_folder = SimpleNamespace(metric_curves=curves)
    trainer = SimpleNamespace(settings=FinetuneSettings(), run_folder=run_folder, best_checkpoint={"episodes": 9})
    assert FinetuneTrainer.select_checkpoint(trainer)["episodes"] == expected_episodes
