"""The display of tangrams, whose SVG files are downloaded on demand."""

from typing import TYPE_CHECKING

from PIL import Image

from refgame.games.photos import PhotoRenderer
from refgame.utils.downloads import fetch_file, fetch_files

from .drawing import render_tangram_cached

if TYPE_CHECKING:
    from .game import TangramGame


class TangramRenderer(PhotoRenderer):
    """Shows a shape as a silhouette."""

    game: TangramGame

    def get_agent_input(self, name: str) -> Image.Image:
        """Return a copy of the image of the shape `name`, downloading it if necessary.

        The first call downloads the entire candidate pool, so that a failed download cannot interrupt a study later.
        """
        if name not in self.game.fetched_shapes:
            pool = self.game.get_candidate_pool()
            required_shapes = pool if name in pool else [name]
            fetch_files(list(map(self.game.make_remote_file, required_shapes)), self.game.data)
            self.game.fetched_shapes.update(required_shapes)
        svg_path = fetch_file(self.game.make_remote_file(name), self.game.data)
        return render_tangram_cached(svg_path).copy()

    def get_identifiers(self, name: str) -> list[str]:
        """Return the KiloGram id `name` in lower case, the only string that identifies a shape."""
        return [name.lower()]
