"""The grid game's `best` listener."""

from typing import Any

import torch

from refgame.agents.blends import Blend

from .listener import GridListener


class GridEnsemble(Blend):
    """The geometric mean of several `GridListener`s. `listeners` holds the constructor arguments of each."""

    architecture = "grid-ensemble"

    def __init__(self, listeners: list[dict[str, Any]]) -> None:
        members = [GridListener(**config) for config in listeners]
        super().__init__(members, torch.full([len(members)], 1 / len(members)))
        self.config = {"listeners": listeners}
        self.members = members
