"""A rule-based listener: python run.py speaker=s0 listener=examples.rule_listener.NearestName"""

import math

from PIL import ImageColor


class NearestName:
    """Prefers the candidates nearest to the CSS colours that the message names."""

    def listen(self, candidates: list[str], message: str) -> list[float]:
        named_colors = [ImageColor.getrgb(word) for word in message.lower().split() if word in ImageColor.colormap]
        distances = [sum(math.dist(ImageColor.getrgb(color), rgb) for rgb in named_colors) for color in candidates]
        return [math.exp((min(distances) - distance) / 40) for distance in distances]
