"""Rendering of objects as coloured polygons."""

import math

from PIL import Image, ImageDraw

SIZES = {"small": 0.45, "large": 0.8, "tiny": 0.25, "huge": 1.0, "medium": 0.62}  # fractions of the image width
COLORS = {
    "blue": "#1f5fd6",
    "green": "#1f9e3f",
    "red": "#d62020",
    "yellow": "#f2cf1d",
    "purple": "#8a35c4",
    "orange": "#f28518",
    "pink": "#f78fc0",
    "brown": "#7d4a21",
    "grey": "#8a8a8a",
    "black": "#111111",
}
# Shape -> (vertex count, the first vertex's angle from the top in degrees, the relative radius of odd vertices).
SHAPES = {
    "square": (4, 45, 1.0),
    "circle": (90, 0, 1.0),
    "triangle": (3, 0, 1.0),
    "star": (10, 0, 0.42),
    "diamond": (4, 0, 0.6),
    "hexagon": (6, 30, 1.0),
    "pentagon": (5, 0, 1.0),
}
_IMAGE_SIZE = 192  # pixels
_SUPERSAMPLING_FACTOR = 4  # for antialiasing


def render_object(words: list[str]) -> Image.Image | None:
    """Return an image of the object that `words` describe.

    Return None unless `words` are one shape, at most one colour and at most one size, because an image must show
    every attribute of its object.
    """
    sizes = [word for word in words if word in SIZES]
    colors = [word for word in words if word in COLORS]
    shapes = [word for word in words if word in SHAPES]
    if len(shapes) != 1 or len(colors) > 1 or len(sizes) > 1 or len(words) != len(sizes + colors + shapes):
        return None
    size = sizes[0] if sizes else "large"
    color = colors[0] if colors else "grey"

    vertex_count, start_degrees, odd_radius_ratio = SHAPES[shapes[0]]
    canvas_size = _SUPERSAMPLING_FACTOR * _IMAGE_SIZE
    center = canvas_size // 2
    radius = 0.96 * center * SIZES[size]
    vertices = []
    for index in range(vertex_count):
        angle = math.radians(start_degrees) + math.tau * index / vertex_count
        vertex_radius = radius * odd_radius_ratio if index % 2 else radius
        vertices.append((center + vertex_radius * math.sin(angle), center - vertex_radius * math.cos(angle)))

    image = Image.new("RGB", (canvas_size, canvas_size), "white")
    ImageDraw.Draw(image).polygon(vertices, COLORS[color])
    return image.reduce(_SUPERSAMPLING_FACTOR)
