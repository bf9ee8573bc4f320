"""The entropy bonus and the word cost."""

import pytest
import torch

from refgame.experiments.rl.rewards import apply_kl_and_entropy, compute_word_cost
from refgame.experiments.rl.settings import FinetuneSettings


def test_policy_gradient_of_the_entropy_bonus_is_the_gradient_of_per_word_entropy():
    logits = torch.zeros(2, requires_grad=True)
    word_counts = torch.tensor([1, 2])
    log_prob = logits.log_softmax(0)
    per_word_entropy = (log_prob.exp() * -log_prob / word_counts).sum()
    [expected] = torch.autograd.grad(per_word_entropy, logits, retain_graph=True)

    bonus = apply_kl_and_entropy(0, log_prob, log_prob, word_counts, FinetuneSettings(entropy=1)).detach()
    [actual] = torch.autograd.grad((log_prob.exp() * bonus).sum(), logits)
    assert torch.allclose(actual, expected)


@pytest.mark.parametrize(("success_rate", "expected"), [(0.0, 0), (0.5, 0.0625), (1.0, 0.5)])
def test_word_cost_scales_with_a_power_of_the_success_rate(success_rate, expected):
    assert compute_word_cost(success_rate, FinetuneSettings(word_cost=0.5, word_cost_power=3)) == expected


def test_word_cost_is_not_scaled_by_default():
    assert compute_word_cost(0.0, FinetuneSettings(word_cost=0.5)) == 0.5
