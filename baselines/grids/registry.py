"""The `GameBaselines` of `game=grids`."""

from collections.abc import Callable
from functools import partial
from typing import override

from refgame.experiments.registry import GameBaselines, Reproduction


class GridBaselines(GameBaselines):
    """The grid game's models and judge, and the table of McDowell & Goodman (2019)."""

    @override
    def get_recipes(self) -> dict[str, Callable]:
        from . import recipes

        return {
            "l0": partial(recipes.train_and_save_base_model, "l0"),
            "s0": partial(recipes.train_and_save_base_model, "s0"),
            "best": recipes.train_best,
            "judge": recipes.train_judge,
        }

    @override
    def get_reproduction(self) -> Reproduction:
        from .reproduce import reproduce_grid_table, summarize_reproduction

        return Reproduction(reproduce_grid_table, summarize_reproduction)

    @override
    def get_arm_factory(self) -> Callable:
        from .arms import get_arm_generators

        return get_arm_generators
