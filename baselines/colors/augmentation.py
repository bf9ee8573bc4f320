"""Data augmentation for colours."""

import torch

from refgame.games import Context
from refgame.games.colors.space import convert_hsl_to_rgb, convert_rgb_to_hsv


def jitter_colors(context: Context) -> Context:
    """Add noise of about 4 degrees to the hues and 0.05 to the saturations. A round's colours share most of it."""
    rgb = context.features  # [round, candidate, 3]
    max_channel = rgb.amax(-1)
    min_channel = rgb.amin(-1)
    lightness = (max_channel + min_channel) / 2
    max_chroma = 1 - (max_channel + min_channel - 1).abs()
    saturation = (max_channel - min_channel) / max_chroma.clamp(min=1e-6)
    hue = convert_rgb_to_hsv(rgb)[..., 0]

    round_noise = torch.randn_like(rgb[:, :1])
    noise = round_noise + 0.5 * torch.randn_like(rgb)
    hue = hue + noise[..., 0] * 4 / 360
    saturation = (saturation + 0.05 * noise[..., 1]).clamp(0, 1)
    return Context(convert_hsl_to_rgb(torch.stack([hue, saturation, lightness], -1)))
