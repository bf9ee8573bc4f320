"""The display of colour grids."""

from itertools import batched

from refgame.games.colors.renderer import ColorRenderer

from .sampling import GRID_SIDE


class GridRenderer(ColorRenderer):
    """Shows a grid as three rows of swatches. Messages appear as in the colour game."""

    def get_swatch_colors(self, name: str) -> list[list[str]]:
        """Return the codes of the grid `name` as `[row][column]`."""
        return [list(row) for row in batched(name.split(), GRID_SIDE, strict=True)]

    def get_identifiers(self, name: str) -> list[str]:
        """Return the identifiers of each colour of the grid `name`."""
        identifiers = []
        for code in name.split():
            identifiers += super().get_identifiers(code)
        return identifiers
