"""The origin of the tangram game's saved agents."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from refgame.games.pictures.provenance import PictureProvenance


class TangramProvenance(PictureProvenance):
    """Records what the picture game does, but a saved agent cannot change the game's settings."""

    @classmethod
    def load_settings_from_agents(cls, agent_directories: Sequence[Path]) -> dict[str, Any]:
        """Return no arguments: the encoder and the splits of the shapes are fixed."""
        return {}
