"""The supervised training loop."""

import math

import torch

from refgame.experiments.supervised.trainer import run_training_loop


def test_step_with_a_non_finite_gradient_is_skipped():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    run_training_loop(model, 1, lambda: [1.0, math.nan, 1.0], lambda batch: (batch * model.weight).sum(), optimizer)
    assert model.weight.item() == 1 - 2 * 0.25
