"""Rejection sampling of colours that are near or far from each other, as in Monroe et al.'s context generator.

Two colours are near at a distance from 5 to 19, and far at 21 or more. Any other distance is rejected.
"""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from refgame.games.rng import Dice

from .space import compute_ciede2000, convert_hsl_to_rgb, convert_rgb_to_lab, quantize_rgb

_HUE_COUNT = 360
_SATURATION_COUNT = 100
PALETTE_SIZE = _HUE_COUNT * _SATURATION_COUNT
_MIN_NEAR_DISTANCE = 5
_MAX_NEAR_DISTANCE = 19
_MIN_FAR_DISTANCE = 21
# (candidate, candidate, column of `near_mask`) for each pair of a triple. The distractors are near each other only in
# a `close` round, which is also the only round whose second distractor is near the target.
_TRIPLE_CONSTRAINTS = ((0, 1, 0), (0, 2, 1), (1, 2, 1))


def list_conditions(context_size: int) -> tuple[str, ...]:
    """Return the conditions of rounds with `context_size` candidates. A `split` round needs two distractors."""
    return ("far", "split", "close") if context_size > 2 else ("far", "close")


def compute_rounded_distance(first_lab: Tensor, second_lab: Tensor) -> Tensor:
    """Return the corpus's distance: the rounded CIEDE2000 between `first_lab` and `second_lab`, both rounded CIELAB."""
    return compute_ciede2000(first_lab, second_lab).round()


def is_near_distance(distances: Tensor) -> Tensor:
    """Return a mask of the rounded `distances` at which two colours are near."""
    return (distances >= _MIN_NEAR_DISTANCE) & (distances <= _MAX_NEAR_DISTANCE)


def is_valid_distance(distances: Tensor, near_mask: Tensor) -> Tensor:
    """Return a mask of the rounded `distances` that are near where `near_mask` is true, and far elsewhere."""
    return torch.where(near_mask, is_near_distance(distances), distances >= _MIN_FAR_DISTANCE)


@cache
def build_palette(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return sRGB and rounded CIELAB `[color, channel]` on `device`, for each integer HSL colour of lightness 50."""
    grid = torch.cartesian_prod(torch.arange(_HUE_COUNT), torch.arange(_SATURATION_COUNT))
    hue, saturation = grid.double().unbind(-1)
    rgb = convert_hsl_to_rgb(torch.stack([hue / 360, saturation / 100, torch.full_like(hue, 0.5)], -1))
    return quantize_rgb(rgb).to(device), convert_rgb_to_lab(rgb).round().float().to(device)


def is_outside_corpus_lightness(rgb: Tensor) -> Tensor:
    """Return a mask `[...]` of the colours `rgb [..., channel]` whose HSL lightness is not the corpus's 50%."""
    lightness = (rgb.amax(-1) + rgb.amin(-1)) / 2
    return (lightness - 0.5).abs() > 0.01


def build_near_mask(condition: Tensor, conditions: Sequence[str], distractor_count: int) -> Tensor:
    """Return a mask `[round, distractor]` of those near the target. `condition [round]` indexes `conditions`."""
    near_count_by_condition = {"far": 0, "split": distractor_count // 2, "close": distractor_count}
    near_counts = condition.new_tensor([near_count_by_condition[name] for name in conditions])[condition]
    return torch.arange(distractor_count, device=condition.device) < near_counts[:, None]


def sample_color_triples(palette_lab: Tensor, near_mask: Tensor, dice: Dice) -> Tensor:
    """Return indices `[round, 3]` into `palette_lab`, the target first.

    `near_mask [round, 2]` marks the distractors that must be near the target. As in Monroe et al.'s generator, all
    three colours are resampled until all three pairwise distances are valid.
    """

    def find_accepted(round_indices: Tensor, proposals: Tensor) -> Tensor:
        accepted_indices = torch.arange(len(round_indices), device=round_indices.device)
        # Most proposals violate the first constraint, so each constraint is tested only on the remaining ones.
        for first, second, mask_column in _TRIPLE_CONSTRAINTS:
            first_lab = palette_lab.index_select(0, proposals[:, first].take(accepted_indices))
            second_lab = palette_lab.index_select(0, proposals[:, second].take(accepted_indices))
            distances = compute_rounded_distance(first_lab, second_lab)
            pair_near_mask = near_mask[:, mask_column].take(round_indices.take(accepted_indices))
            accepted_indices = accepted_indices.masked_select(is_valid_distance(distances, pair_near_mask))
        return accepted_indices

    return sample_with_rejection(find_accepted, 3, dice)


def sample_colors_around_target(palette_lab: Tensor, near_mask: Tensor, dice: Dice) -> Tensor:
    """Return indices `[round, candidate]` into `palette_lab`, the target first.

    `near_mask [round, distractor]` marks the distractors that must be near the target. Each distractor is sampled
    independently, so the distances between distractors are unconstrained.
    """
    target = dice.fork("target").sample_integers(PALETTE_SIZE, 1)  # [round, 1]
    target_lab = palette_lab[target.expand_as(near_mask).flatten()]  # [round * distractor, channel]
    flat_near_mask = near_mask.flatten()

    def find_accepted(stream_indices: Tensor, proposals: Tensor) -> Tensor:
        distances = compute_rounded_distance(target_lab[stream_indices], palette_lab[proposals[:, 0]])
        return is_valid_distance(distances, flat_near_mask[stream_indices]).nonzero()[:, 0]

    distractors = sample_with_rejection(find_accepted, 1, dice.streams(near_mask.shape[1]))
    return torch.cat([target, distractors.view_as(near_mask)], 1)


def sample_with_rejection(find_accepted: Callable[[Tensor, Tensor], Tensor], color_count: int, dice: Dice) -> Tensor:
    """Return the first accepted proposal of each stream of `dice`, as palette indices `[stream, color_count]`.

    `find_accepted(stream_indices [proposal], proposals [proposal, color_count])` returns the indices of the accepted
    proposals.
    """
    device = dice.keys.device
    samples = torch.empty(len(dice), color_count, dtype=torch.long, device=device)
    pending_indices = torch.arange(len(dice), device=device)
    proposal_count = 4  # per pending stream; it is also the label of each iteration's random stream
    while len(pending_indices):
        iteration_dice = dice[pending_indices].fork(proposal_count)
        proposals = iteration_dice.sample_integers(PALETTE_SIZE, proposal_count, color_count)
        accepted_mask = torch.zeros(len(pending_indices) * proposal_count, dtype=torch.bool, device=device)
        accepted_indices = find_accepted(pending_indices.repeat_interleave(proposal_count), proposals.flatten(0, 1))
        accepted_mask[accepted_indices] = True
        has_accepted, first_accepted = accepted_mask.view(-1, proposal_count).max(-1)  # [pending stream] each
        # The sample of a stream without an accepted proposal is overwritten in a later iteration.
        samples[pending_indices] = proposals[torch.arange(len(pending_indices), device=device), first_accepted]
        pending_indices = pending_indices[~has_accepted]
        proposal_count *= 3
    return samples
