"""Input features and an encoder for colours. Every `rgb` argument is sRGB in [0, 1], with shape `[..., 3]`."""

import math

import torch
from torch import Tensor, nn

from refgame.agents.nn.kernels import Linear
from refgame.games.colors.space import convert_rgb_to_hsv, convert_rgb_to_lab

FOURIER_DIM = 54
PERCEPTUAL_DIM = 12
_HUE_HARMONIC_COUNT = 4


def compute_fourier_features(xyz: Tensor) -> Tensor:
    """Return the Fourier features `[..., 54]` of Monroe, Goodman & Potts (2016), for `xyz [..., 3]`.

    With θ = 2π(jx + ky + lz) for j, k, l in {0, 1, 2}, entry 9j + 3k + l is cos θ. The last 27 entries are −sin θ.
    """
    frequencies = torch.arange(3, dtype=xyz.dtype, device=xyz.device)
    angles = math.tau * xyz @ torch.cartesian_prod(frequencies, frequencies, frequencies).T  # [..., 27]
    return torch.cat([angles.cos(), -angles.sin()], -1)


def compute_listener_fourier_features(rgb: Tensor) -> Tensor:
    """Return the Fourier features `[..., 54]` of (R/2, G/2, B/2). Halving keeps 0 and 1 distinguishable."""
    return compute_fourier_features(rgb / 2)


def compute_speaker_fourier_features(rgb: Tensor) -> Tensor:
    """Return the Fourier features `[..., 54]` of (H, S/2, V/2). Hue is circular, so it is not halved."""
    return compute_fourier_features(convert_rgb_to_hsv(rgb) * rgb.new_tensor([1, 0.5, 0.5]))


def compute_perceptual_features(rgb: Tensor) -> Tensor:
    """Return the coordinates `[..., 12]` that comparatives such as "darker" refer to, each roughly standardized."""
    lab = convert_rgb_to_lab(rgb)
    hue, saturation, value = convert_rgb_to_hsv(rgb).split(1, -1)
    chroma = lab[..., 1:].norm(dim=-1, keepdim=True)
    channel_range = rgb.amax(-1, keepdim=True) - rgb.amin(-1, keepdim=True)
    hue_angle = math.tau * hue
    coordinates = [
        lab[..., :1] / 25 - 2,  # CIELAB lightness
        lab[..., 1:] / 40,  # CIELAB a and b
        chroma / 30 - 1.5,
        3 * saturation - 2,
        4 * value - 3,
        3 * rgb - 1.5,
        2 * (channel_range * hue_angle.cos()),  # the hue as a vector, which is zero for a grey
        2 * (channel_range * hue_angle.sin()),
        4 * rgb.mean(-1, keepdim=True) - 2,
    ]
    return torch.cat(coordinates, -1)


class ContrastEncoder(nn.Module):
    """Encodes each colour together with its differences from the others, which "darker" and "dullest" refer to.

    With perceptual features p, and d = pᵢ − pⱼ for each other colour j:

        aᵢ = alone([Fourier features; pᵢ; harmonics of the hue])
        rᵢⱼ = GELU(aᵢ + difference([d; |d|; 2σ(8d) − 1]))
        eᵢ = merge([aᵢ; meanⱼ rᵢⱼ; maxⱼ rᵢⱼ])

    The pooling over j makes eᵢ independent of the candidates' order, and allows any number of them.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        input_dim = FOURIER_DIM + PERCEPTUAL_DIM + 2 * _HUE_HARMONIC_COUNT
        self.alone = nn.Sequential(Linear(input_dim, width), nn.GELU(), Linear(width, width))  # encodes one colour
        self.difference = Linear(3 * PERCEPTUAL_DIM, width)
        self.merge = Linear(3 * width, width)

    def forward(self, rgb: Tensor, first_only: bool = False) -> Tensor:
        """Return e as `[round, candidate, width]` for `rgb [round, candidate, 3]`; if `first_only`, for candidate 0."""
        candidate_count = rgb.shape[1]
        encoded_count = 1 if first_only else candidate_count
        coordinates = compute_perceptual_features(rgb)
        encoded_coordinates = coordinates[:, :encoded_count]
        color_embeddings = self._encode_single_colors(rgb[:, :encoded_count], encoded_coordinates)

        indices = torch.arange(candidate_count, device=rgb.device)
        other_indices = (indices[:encoded_count, None] + indices[1:]) % candidate_count  # [candidate, other candidate]
        differences = encoded_coordinates[:, :, None] - coordinates[:, other_indices]
        soft_signs = 2 * (8 * differences).sigmoid() - 1
        pair_embeddings = self.difference(torch.cat([differences, differences.abs(), soft_signs], -1))
        # [round, candidate, other candidate, width]
        pair_embeddings = nn.functional.gelu(pair_embeddings + color_embeddings[:, :, None])
        return self.merge(torch.cat([color_embeddings, pair_embeddings.mean(2), pair_embeddings.amax(2)], -1))

    def _encode_single_colors(self, rgb: Tensor, coordinates: Tensor) -> Tensor:
        """Return a as `[..., width]`, for `rgb` and its perceptual features `coordinates`."""
        harmonics = torch.arange(1, _HUE_HARMONIC_COUNT + 1, device=rgb.device)
        hue_angles = math.tau * convert_rgb_to_hsv(rgb)[..., :1] * harmonics
        inputs = [compute_listener_fourier_features(rgb), coordinates, hue_angles.cos(), hue_angles.sin()]
        return self.alone(torch.cat(inputs, -1))
