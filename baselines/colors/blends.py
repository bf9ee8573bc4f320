"""Maximum-likelihood fitting of the weights of blended listeners."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from refgame.agents.blends import blend_log_probs
from refgame.agents.colors.composite import BLEND_COMPONENTS, compute_blend_exponents
from refgame.games.rounds import gather_rows

# The extremes among the papers' blend weights.
_MIN_BLEND_WEIGHT = -0.15
_MAX_BLEND_WEIGHT = 1.0


def fit_blend_weights(
    member_log_probs: Tensor, target: Tensor, initial_weights: Tensor, compute_exponents: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return the weights that maximize the blend's likelihood of the targets, by L-BFGS.

    Args:
        member_log_probs: `[round, candidate, listener]`.
        target: `[round]`, candidate indices.
        initial_weights: the starting point, whose shape the result has.
        compute_exponents: maps the weights to the blend's `[listener]` exponents.
    """
    member_log_probs = member_log_probs.cpu()
    target = target.cpu()
    weights = initial_weights.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], line_search_fn="strong_wolfe")

    def compute_loss_and_gradient() -> Tensor:
        optimizer.zero_grad()
        log_probs = blend_log_probs(member_log_probs, compute_exponents(weights))
        loss = -gather_rows(log_probs, target).mean()
        loss.backward()
        return loss

    optimizer.step(compute_loss_and_gradient)
    return weights.detach()


def fit_named_blends(member_log_probs: Tensor, target: Tensor) -> dict[str, float]:
    """Return the weight w of each blend A^w · B^(1 − w) in `BLEND_COMPONENTS`, clamped to the papers' range.

    `member_log_probs [round, candidate, 3]` are the predictions of l0, l1 and l2, and `target` is `[round]`.
    """
    weights: dict[str, float] = {}
    for name, (first_name, second_name) in BLEND_COMPONENTS.items():
        first_exponents = compute_blend_exponents(first_name, weights)
        second_exponents = compute_blend_exponents(second_name, weights)
        interpolate_exponents = partial(torch.lerp, second_exponents, first_exponents)
        weight = float(fit_blend_weights(member_log_probs, target, torch.tensor(0.5), interpolate_exponents))
        weights[name] = round(min(max(weight, _MIN_BLEND_WEIGHT), _MAX_BLEND_WEIGHT), 3)
    return weights
