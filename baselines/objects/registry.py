"""The `GameBaselines` of `game=objects`."""

from collections.abc import Sequence
from typing import Any, override

from torch import Tensor

from refgame.agents import Listener, Speaker
from refgame.experiments.registry import GameBaselines, Reproduction
from refgame.games import Game

from . import metrics


class ObjectBaselines(GameBaselines):
    """Published findings on RSA and emergent languages, and metrics of compositionality and generalization."""

    @override
    def get_reproduction(self) -> Reproduction:
        from .report import summarize_reproduction
        from .reproduce import reproduce_object_tables

        return Reproduction(reproduce_object_tables, summarize_reproduction)

    @override
    def compute_language_metrics(
        self, game: Game, messages: Sequence[Sequence[str]], targets: Tensor, is_full_sample: bool
    ) -> dict[str, Any]:
        return metrics.compute_sample_metrics(game, messages, targets, is_full_sample)

    @override
    def compute_full_language_metrics(self, game: Game, speaker: Speaker) -> dict[str, Any]:
        return metrics.compute_full_language_metrics(game, speaker)

    @override
    def compute_held_out_metrics(
        self, game: Game, speaker: Speaker, listener: Listener, split: str, noise: float
    ) -> dict[str, Any]:
        return metrics.compute_held_out_metrics(game, speaker, listener, split, noise)
