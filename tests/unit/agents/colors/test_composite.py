"""The blended listeners of Monroe et al. (2017)."""

import pytest
import torch
from helpers import make_dice

from refgame.agents import Blend, load_listener
from refgame.agents.colors.composite import compute_blend_exponents
from refgame.games import Context


@torch.no_grad()
def test_negative_blend_weight_gives_finite_log_probs_for_a_saturated_listener(colors):
    context = Context(torch.eye(3)[None])
    saturated_l0 = load_listener("l0", colors)
    saturated_l0.score_scale = 1e4
    exponents = compute_blend_exponents("lb", {"lb": -0.15})[[0, 2]]
    published_lb = Blend([saturated_l0, load_listener("l2", colors)], exponents)

    for listener in (published_lb, load_listener("lb", colors)):
        log_probs = listener.listen(context, colors.read(["green"]), make_dice(1))
        assert log_probs.isfinite().all()
        assert log_probs.exp().sum() == pytest.approx(1, abs=1e-5)


def test_exponents_of_nested_blends_are_products_of_their_weights():
    exponents = compute_blend_exponents("le", {"la": 0.5, "lb": -0.2, "le": 0.4})
    assert exponents.tolist() == pytest.approx([0.08, 0.2, 0.72])
