"""The `GameBaselines` of `game=tangrams`."""

from collections.abc import Callable
from typing import override

from refgame.experiments.registry import GameBaselines


class TangramBaselines(GameBaselines):
    """The models, the judge and the shape features that are built from KiloGram."""

    @override
    def get_recipes(self) -> dict[str, Callable]:
        from . import recipes
        from .features import encode_shapes

        return {
            "l0": recipes.train_l0,
            "s0": recipes.train_s0,
            "best": recipes.train_best,
            "judge": recipes.build_judge,
            "features": encode_shapes,
        }
