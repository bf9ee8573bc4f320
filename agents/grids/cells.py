"""The encoder of a grid's cells, which the grid game's listeners and speaker share."""

import torch
from torch import Tensor, nn

from refgame.agents.colors.features import PERCEPTUAL_DIM, compute_perceptual_features
from refgame.agents.nn.kernels import Linear
from refgame.games.grids.game import split_cells
from refgame.games.grids.sampling import GRID_SIDE

_SIMILARITY_SCALES = (0.5, 1.0)  # in the units of `compute_perceptual_features`


def compute_cell_coordinates(features: Tensor) -> Tensor:
    """Return the perceptual coordinates `[..., cell, 12]` of the grids `features [..., 27]`."""
    return compute_perceptual_features(split_cells(features))


def compute_differing_mask(features: Tensor) -> Tensor:
    """Return a mask `[round, cell]` of the cells in which the grids `features [round, candidate, 27]` differ."""
    rgb = split_cells(features)
    return (rgb != rgb[:, :1]).any(-1).any(1)


def compute_similarity_features(coordinates: Tensor) -> Tensor:
    """Return `[..., cell, 4]`: how many cells of the same grid have a similar colour, and how many adjacent ones do.

    `coordinates` is `[..., cell, 12]`. Each count is soft, and is taken at two scales of distance.
    """
    lab_coordinates = coordinates[..., :4]  # CIELAB and chroma
    color_distances = (lab_coordinates[..., None, :] - lab_coordinates[..., None, :, :]).norm(dim=-1)
    indices = torch.arange(GRID_SIDE, device=coordinates.device)
    positions = torch.cartesian_prod(indices, indices)  # [cell, 2]
    step_counts = (positions[:, None] - positions).abs().sum(-1)  # [cell, other cell]
    counts = []
    for scale in _SIMILARITY_SCALES:
        similarities = (-color_distances / scale).exp()  # [..., cell, other cell]
        counts.append((similarities * (step_counts > 0)).sum(-1))
        counts.append((similarities * (step_counts == 1)).sum(-1))
    return torch.stack(counts, -1)


class CellEncoder(nn.Module):
    """Encodes each cell's colour, its relation to its own grid, and its differences from that cell of the other grids.

    With the perceptual coordinates pᵢ of one cell of grid i, and d = pᵢ − pⱼ for each other grid j:

        aᵢ = color(pᵢ)
        gᵢ = within_grid([pᵢ − the mean over the grid's cells; `compute_similarity_features`])
        rᵢⱼ = GELU(aᵢ + difference([d; |d|; tanh(4d)]))
        eᵢ = aᵢ + gᵢ + merge([meanⱼ rᵢⱼ; maxⱼ rᵢⱼ])

    Without `is_contrastive` the last term is omitted, so that a grid's encoding does not depend on the other grids.
    """

    def __init__(self, width: int, is_contrastive: bool) -> None:
        super().__init__()
        self.is_contrastive = is_contrastive
        self.color = nn.Sequential(
            Linear(PERCEPTUAL_DIM, 2 * width), nn.GELU(), Linear(2 * width, width), nn.GELU(), Linear(width, width)
        )
        # PyTorch's default would shrink the colour's signal in each layer, and a speaker would learn to ignore it.
        for layer in self.color[::2]:
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        within_grid_dim = PERCEPTUAL_DIM + 2 * len(_SIMILARITY_SCALES)
        self.within_grid = nn.Sequential(Linear(within_grid_dim, width), nn.GELU(), Linear(width, width))
        if is_contrastive:
            self.difference = Linear(3 * PERCEPTUAL_DIM, width)
            self.merge = Linear(2 * width, width)

    def forward(self, features: Tensor, first_only: bool = False) -> Tensor:
        """Return e as `[round, candidate, cell, width]` for `features [round, candidate, 27]`.

        If `first_only`, the result has only candidate 0.
        """
        candidate_count = features.shape[1]
        encoded_count = 1 if first_only else candidate_count
        coordinates = compute_cell_coordinates(features)  # [round, candidate, cell, 12]
        encoded_coordinates = coordinates[:, :encoded_count]
        color_embeddings = self.color(encoded_coordinates)
        deviations = encoded_coordinates - encoded_coordinates.mean(2, keepdim=True)
        within_grid_features = torch.cat([deviations, compute_similarity_features(encoded_coordinates)], -1)
        literal_embeddings = color_embeddings + self.within_grid(within_grid_features)
        if not self.is_contrastive:
            return literal_embeddings

        indices = torch.arange(candidate_count, device=features.device)
        other_indices = (indices[:encoded_count, None] + indices[1:]) % candidate_count  # [candidate, other candidate]
        differences = encoded_coordinates[:, :, None] - coordinates[:, other_indices]
        pair_embeddings = self.difference(torch.cat([differences, differences.abs(), (4 * differences).tanh()], -1))
        # [round, candidate, other candidate, cell, width]
        pair_embeddings = nn.functional.gelu(pair_embeddings + color_embeddings[:, :, None])
        return literal_embeddings + self.merge(torch.cat([pair_embeddings.mean(2), pair_embeddings.amax(2)], -1))
