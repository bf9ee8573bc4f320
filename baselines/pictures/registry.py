"""The `GameBaselines` of `game=pictures`."""

from collections.abc import Callable
from functools import partial
from typing import override

from refgame.experiments.registry import GameBaselines


class PictureBaselines(GameBaselines):
    """The models that are trained on captions."""

    @override
    def get_recipes(self) -> dict[str, Callable]:
        from .recipes import train_from_captions

        return {
            "pair": partial(train_from_captions, "pair"),
            "l0": partial(train_from_captions, "l0"),
            "s0": partial(train_from_captions, "s0"),
        }
