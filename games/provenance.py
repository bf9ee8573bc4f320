"""The origin of saved agents: what is stored about their game and training data, and how it is checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from refgame.utils.errors import InputError

from .rounds import Context, Rounds

if TYPE_CHECKING:
    from .base import Game


class Provenance:
    """Builds and checks the origins of the agents of `game`.

    This default records only the game's name. A game selects a subclass with `Game.provenance_class`.
    """

    def __init__(self, game: Game) -> None:
        self.game = game

    @classmethod
    def load_settings_from_agents(cls, agent_directories: Sequence[Path]) -> dict[str, Any]:
        """Return the game's constructor arguments that the agents saved in `agent_directories` require."""
        return {}

    def build_origin(
        self, train_context: Context | None = None, validation_context: Context | None = None
    ) -> dict[str, Any]:
        """Return an agent's origin: the metadata about the game and its training data that is saved with it.

        `train_context` and `validation_context` hold the candidates that the agent was trained and validated on.
        """
        return {"game": self.game.name}

    def check_origin(self, origin: dict[str, Any], agent_name: str) -> None:
        """Raise `InputError` if the agent `agent_name`, which was saved with `origin`, cannot play this game."""
        if origin.get("game", self.game.name) != self.game.name:
            raise InputError(f"{agent_name} is an agent of game={origin['game']}, not game={self.game.name}")

    def get_out_of_distribution_mask(self, origin: dict[str, Any], context: Context) -> Tensor:
        """Return a `[round]` mask of the rounds of `context` with a candidate unlike the training data of `origin`."""
        return torch.zeros(len(context), dtype=torch.bool, device=context.device)

    def compute_train_overlap(self, origins: Sequence[dict[str, Any]], rounds: Rounds | None) -> float:
        """Return the fraction of `rounds` whose target is in the training data of one of `origins`.

        If `rounds` is None, return that fraction for the rounds that the game samples.
        """
        return 0.0

    def save_agent_assets(self, agent_directory: Path) -> None:
        """Write to `agent_directory` the game's files that the agent saved there needs in order to play."""
        return
