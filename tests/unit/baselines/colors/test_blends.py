"""Fitting the weights of the blended listeners."""

import torch
from helpers import make_dice

from refgame.baselines.colors.blends import fit_named_blends


def test_blend_weights_favor_the_informative_listener():
    target = make_dice(3000).sample_integers(3)
    logits = [3 * make_dice(3000, seed).uniform(3) for seed in (1, 2, 3)]
    logits[0] += 2 * torch.nn.functional.one_hot(target)  # only the first listener depends on the target
    weights = fit_named_blends(torch.stack(logits, -1).log_softmax(1), target)
    assert weights["la"] > 0.9
    assert weights["lb"] > 0.9
    assert 0.4 < weights["lc"] < 0.6
