"""Colour space conversions and the CIEDE2000 distance.

Colours have the shape `[..., channel]`. All channels are from 0 to 1, except those of CIELAB.
"""

import math

import numpy as np
import torch
from torch import Tensor

_LINEAR_RGB_TO_XYZ = [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
_D65_WHITE_POINT = [0.95047, 1.0, 1.08883]


def convert_hsl_to_rgb(hsl: Tensor) -> Tensor:
    """Convert the colours `hsl` to sRGB."""
    hue, saturation, lightness = hsl.split(1, -1)
    sector = (hsl.new_tensor([0, 8, 4]) + 12 * hue) % 12
    half_chroma = saturation * torch.minimum(lightness, 1 - lightness)
    return lightness - half_chroma * torch.minimum(sector - 3, 9 - sector).clamp(-1, 1)


def convert_rgb_to_hsv(rgb: Tensor) -> Tensor:
    """Convert the sRGB colours `rgb` to HSV. Grey has hue 0."""
    value, max_channel = rgb.max(-1, keepdim=True)
    chroma = value - rgb.amin(-1, keepdim=True)
    channel_differences = rgb.roll(-1, -1) - rgb.roll(1, -1)  # G - B, B - R, R - G
    hue_offset = channel_differences.gather(-1, max_channel) / chroma.clamp(min=1e-9)
    hue = ((2 * max_channel + hue_offset) / 6) % 1
    saturation = chroma / value.clamp(min=1e-9)
    return torch.cat([hue, saturation, value], -1)


def convert_rgb_to_lab(rgb: Tensor) -> Tensor:
    """Convert the sRGB colours `rgb` to CIELAB, with the D65 white point."""
    linear_rgb = torch.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = linear_rgb @ rgb.new_tensor(_LINEAR_RGB_TO_XYZ).T / rgb.new_tensor(_D65_WHITE_POINT)
    x, y, z = torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 16 / 116).unbind(-1)
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], -1)


def quantize_rgb(rgb: Tensor) -> Tensor:
    """Return `rgb` as float32, rounded to the 8 bits per channel of a screen and of `#rrggbb`."""
    return (rgb * 255).round().float() / 255


def format_hex_codes(rgb: Tensor) -> np.ndarray:
    """Return the `#rrggbb` strings `[...]` of the sRGB colours `rgb`."""
    levels = (rgb * 255).round().byte().cpu().numpy()
    hex_digits = np.frombuffer(levels.tobytes().hex().encode(), "S6").reshape(levels.shape[:-1])
    ascii_codes = np.strings.add(b"#", hex_digits)[..., None].view(np.uint8)  # [..., 7]
    return ascii_codes.astype(np.uint32).view("U7")[..., 0]  # NumPy strings are UTF-32


def compute_ciede2000(first_lab: Tensor, second_lab: Tensor) -> Tensor:
    """Return the CIEDE2000 distances `[...]` between the CIELAB colours `first_lab` and `second_lab`, which broadcast.

    The symbols in the comments are those of Sharma, Wu & Dalal (2005). Angles are in radians.
    """
    l1, a1, b1 = first_lab.movedim(-1, 0).contiguous()
    l2, a2, b2 = second_lab.movedim(-1, 0).contiguous()
    a_scale = 1.5 - 0.5 * _compute_chroma_factor((a1.hypot(b1) + a2.hypot(b2)) / 2)  # 1 + G
    a1 = a1 * a_scale
    a2 = a2 * a_scale
    chroma1 = a1.hypot(b1)
    chroma2 = a2.hypot(b2)
    hue_difference = torch.atan2(a1 * b2 - a2 * b1, a1 * a2 + b1 * b2)  # Δh', from -π to π
    mean_chroma = (chroma1 + chroma2) / 2
    mean_hue = (torch.atan2(b1, a1) + hue_difference / 2) % math.tau
    squared_lightness_offset = ((l1 + l2) / 2 - 50) ** 2

    hue_weight = (  # T
        1
        - 0.17 * torch.cos(mean_hue - math.radians(30))
        + 0.24 * torch.cos(2 * mean_hue)
        + 0.32 * torch.cos(3 * mean_hue + math.radians(6))
        - 0.20 * torch.cos(4 * mean_hue - math.radians(63))
    )
    lightness_scale = 1 + 0.015 * squared_lightness_offset / (20 + squared_lightness_offset).sqrt()  # S_L
    chroma_scale = 1 + 0.045 * mean_chroma  # S_C
    hue_scale = 1 + 0.015 * mean_chroma * hue_weight  # S_H
    lightness_term = (l2 - l1) / lightness_scale
    chroma_term = (chroma2 - chroma1) / chroma_scale
    hue_term = 2 * (chroma1 * chroma2).sqrt() * torch.sin(hue_difference / 2) / hue_scale

    # The rotation term corrects the blue region, around a hue of 275°.
    blue_weight = torch.exp(-(((mean_hue - math.radians(275)) / math.radians(25)) ** 2).clamp(max=50))
    rotation = -2 * _compute_chroma_factor(mean_chroma) * torch.sin(math.radians(60) * blue_weight)  # R_T
    return (lightness_term**2 + chroma_term**2 + hue_term**2 + rotation * chroma_term * hue_term).sqrt()


def _compute_chroma_factor(chroma: Tensor) -> Tensor:
    """Return sqrt(C^7 / (C^7 + 25^7)) for C = `chroma`."""
    seventh_power = (chroma**3) ** 2 * chroma
    return (seventh_power / (seventh_power + 25**7)).sqrt()
