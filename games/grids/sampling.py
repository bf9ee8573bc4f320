"""Sampling of colour grids, as in McDowell & Goodman's generator.

The target's cells are uniform over the colour game's palette. Each cell of a distractor is then resampled until it is
near the target's cell (a distance from 5 to 19) or far from it (20 or more), as the round's condition requires.
"""

import torch
from torch import Tensor

from refgame.games.colors.sampling import (
    PALETTE_SIZE,
    compute_rounded_distance,
    is_near_distance,
    sample_with_rejection,
)
from refgame.games.rng import Dice

GRID_SIDE = 3  # in cells
CELL_COUNT = GRID_SIDE**2
MIN_FAR_DISTANCE = 20
# In 52% of the corpus's rounds all nine cells differ. The other rounds are spread evenly over the counts from 1 to 8.
_DIFFERING_COUNT_WEIGHTS = [6.0] * 8 + [52.0]


def sample_grids(palette_lab: Tensor, near_mask: Tensor, dice: Dice) -> Tensor:
    """Return indices `[round, candidate, cell]` into `palette_lab`, the target first.

    `near_mask [round, distractor]` marks the distractors that must be near the target. With two distractors, as in the
    corpus, those are near each other only if both are near the target. With more, their distances are unconstrained.
    """
    distractor_count = near_mask.shape[1]
    target = dice.fork("target").sample_integers(PALETTE_SIZE, CELL_COUNT)  # [round, cell]
    grids = [target]
    for index in range(distractor_count):
        references = [(target, near_mask[:, index])]
        if distractor_count == 2 and index == 1:
            references.append((grids[1], near_mask.all(-1)))
        grids.append(_sample_distractor(palette_lab, references, dice.fork(f"distractor {index}")))
    differing_mask = _sample_differing_cells(dice.fork("differing cells"))
    return torch.stack(grids, 1).where(differing_mask[:, None], target[:, None])


def _sample_distractor(palette_lab: Tensor, references: list[tuple[Tensor, Tensor]], dice: Dice) -> Tensor:
    """Return palette indices `[round, cell]` whose distances from each of `references` are valid.

    A reference is a grid `[round, cell]`, and a mask `[round]` that is true for near and false for far.
    """

    def find_accepted(stream_indices: Tensor, proposals: Tensor) -> Tensor:
        accepted_indices = torch.arange(len(proposals), device=proposals.device)
        for grid, near_mask in references:
            streams = stream_indices[accepted_indices]  # a stream is one cell of one round
            reference_lab = palette_lab[grid.flatten()[streams]]
            distances = compute_rounded_distance(reference_lab, palette_lab[proposals[accepted_indices, 0]])
            must_be_near = near_mask[streams // CELL_COUNT]
            valid_mask = torch.where(must_be_near, is_near_distance(distances), distances >= MIN_FAR_DISTANCE)
            accepted_indices = accepted_indices[valid_mask]
        return accepted_indices

    return sample_with_rejection(find_accepted, 1, dice.streams(CELL_COUNT)).view(-1, CELL_COUNT)


def _sample_differing_cells(dice: Dice) -> Tensor:
    """Return a mask `[round, cell]` of the cells in which the grids differ. All grids share the other cells."""
    log_weights = torch.tensor(_DIFFERING_COUNT_WEIGHTS, device=dice.keys.device).log()
    differing_counts = 1 + dice.fork("count").sample_categorical(log_weights.expand(len(dice), -1))  # [round, 1]
    return dice.fork("cells").sample_permutation(CELL_COUNT) < differing_counts
