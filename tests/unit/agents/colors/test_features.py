"""The Fourier features of a colour."""

import pytest
import torch

from refgame.agents.colors.features import compute_listener_fourier_features, compute_speaker_fourier_features
from refgame.games.colors.space import convert_hsl_to_rgb


@pytest.mark.parametrize(
    ("compute_features", "expected"),
    [
        (compute_listener_fourier_features, [-0.9558, 0.6277, 0.9558, -0.2940]),
        (compute_speaker_fourier_features, [-0.9558, -0.9461, -0.6947, 0.7193]),
    ],
)
def test_fourier_features_match_the_published_values(compute_features, expected):
    rgb = convert_hsl_to_rgb(torch.tensor([226 / 360, 0.81, 0.5]))
    assert compute_features(rgb)[[1, 3, 9, 36]].tolist() == pytest.approx(expected, abs=1e-3)
