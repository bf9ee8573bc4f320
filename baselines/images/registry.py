"""The `GameBaselines` of `game=images`."""

from collections.abc import Callable
from functools import partial
from typing import override

from refgame.experiments.registry import GameBaselines, Reproduction


class ImageBaselines(GameBaselines):
    """The attribute models and tables of Lazaridou, Pham & Baroni (2016), and the SigLIP judge's scores."""

    @override
    def get_recipes(self) -> dict[str, Callable]:
        from .recipes import train_attribute_model
        from .siglip import score_photos

        return {
            "l0": partial(train_attribute_model, "best"),
            "s0": partial(train_attribute_model, "best"),
            "best": partial(train_attribute_model, "best"),
            "dan": partial(train_attribute_model, "dan"),
            "classifier": partial(train_attribute_model, "classifier"),
            "siglip": score_photos,
        }

    @override
    def get_reproduction(self) -> Reproduction:
        from .report import summarize_reproduction
        from .reproduce import reproduce_paper

        return Reproduction(reproduce_paper, summarize_reproduction)

    @override
    def get_arm_factory(self) -> Callable:
        from .arms import get_arm_generators

        return get_arm_generators
