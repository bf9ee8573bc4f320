"""The origin of the image game's saved agents."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refgame.games.photos import PhotoProvenance
from refgame.utils.errors import InputError

from .album import Album

if TYPE_CHECKING:
    from .game import ImageGame


class ImageProvenance(PhotoProvenance):
    """Saves a custom album with the agents that were trained on it, and loads it with them."""

    game: ImageGame

    @classmethod
    def load_settings_from_agents(cls, agent_directories: Sequence[Path]) -> dict[str, Any]:
        """Return `{"album": album}` if an agent in `agent_directories` was trained on a custom album, or else `{}`."""
        directories = [directory for directory in agent_directories if (directory / "album.json").is_file()]
        if not directories:
            return {}
        distinct_albums = {(directory / "album.safetensors").read_bytes() for directory in directories}
        if len(distinct_albums) > 1:
            raise InputError(
                f"{directories[0]} and {directories[-1]} were trained on different albums, and a game has one"
            )
        return {"album": Album.load(directories[0])}

    def save_agent_assets(self, agent_directory: Path) -> None:
        """Save the album in `agent_directory`, unless it is the shipped album."""
        if not self.game.has_shipped_album:
            self.game.album.save(agent_directory)
