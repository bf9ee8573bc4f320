"""The `GameBaselines` of `game=colors`."""

from collections.abc import Callable, Sequence
from typing import Any, override

from torch import Tensor

from refgame.experiments.registry import GameBaselines, Reproduction
from refgame.experiments.reporting.layout import ReportChart
from refgame.games import Game
from refgame.games.records import Record

from .report import build_color_word_charts, summarize_reproduction
from .word_colors import compute_drift_and_misuse


class ColorBaselines(GameBaselines):
    """The colour papers' models and tables, and the metrics and charts of colour words."""

    @override
    def get_recipes(self) -> dict[str, Callable]:
        from . import recipes

        return {
            "l0": recipes.train_l0,
            "s0": recipes.train_s0,
            "contrast": recipes.train_contrast,
            "best": recipes.train_best,
            "judges": recipes.train_judges,
            "blends": recipes.train_blends,
        }

    @override
    def get_reproduction(self) -> Reproduction:
        from .reproduce import reproduce_color_tables

        return Reproduction(reproduce_color_tables, summarize_reproduction)

    @override
    def get_arm_factory(self) -> Callable:
        from .arms import get_arm_generators

        return get_arm_generators

    @override
    def compute_language_metrics(
        self, game: Game, messages: Sequence[Sequence[str]], targets: Tensor, is_full_sample: bool
    ) -> dict[str, Any]:
        return compute_drift_and_misuse(game, messages, targets, is_full_sample)

    @override
    def build_language_charts(
        self, game: Game, load_records: Callable[[], dict[str, list[Record]]]
    ) -> list[ReportChart]:
        return build_color_word_charts(game, load_records())
