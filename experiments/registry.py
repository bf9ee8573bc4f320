"""The interface through which tasks reach a game's own recipes, published tables, metrics and report sections.

`baselines/<game>/registry.py` implements it for one game.
"""

import pkgutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from refgame.agents import Listener, Speaker
from refgame.experiments.result_types import PaperResults
from refgame.games import Game, Kit
from refgame.games.records import Record

if TYPE_CHECKING:
    from .reporting.layout import ReportChart, RunSummary


class Reproduction(NamedTuple):
    """The two steps of `task=reproduce`.

    Args:
        compute_results: called with the game, the `RunFolder`, the seed and the device, and with those of the
            settings `split`, `recipe`, `regions` and `photos` for which it has a parameter.
        summarize_results: builds the report's content from those results.
    """

    compute_results: Callable[..., PaperResults]
    summarize_results: Callable[[PaperResults], RunSummary]


class GameBaselines:
    """One game's additions to the tasks. `Kit.baselines_entry_point` names a subclass; every default adds nothing.

    Each run loads this class, so an override imports its training code inside the method. Playing then starts faster,
    and works without Ray and Gymnasium.
    """

    def get_recipes(self) -> dict[str, Callable]:
        """Return the recipes of `task=train` by `model=`. See `experiments/supervised/recipes.py`."""
        return {}

    def get_reproduction(self) -> Reproduction | None:
        """Return the steps of `task=reproduce`, or None if the game has no published tables."""
        return None

    def get_arm_factory(self) -> Callable | None:
        """Return the function that lists the arm generators of `task=compare`, or None for the generic ones."""
        return None

    def compute_language_metrics(
        self, game: Game, messages: Sequence[Sequence[str]], targets: Tensor, is_full_sample: bool
    ) -> dict[str, Any]:
        """Return extra entries for `language` in `results.json`.

        Args:
            game: the game that was played.
            messages: the words of each sampled message.
            targets: `[message, feature]`, the features of each message's target.
            is_full_sample: whether there are at least `LANGUAGE_SAMPLE_SIZE` messages.
        """
        return {}

    def compute_full_language_metrics(self, game: Game, speaker: Speaker) -> dict[str, Any]:
        """Return metrics of a fine-tuned `speaker` over all possible targets. They replace those of the sample."""
        return {}

    def compute_held_out_metrics(
        self, game: Game, speaker: Speaker, listener: Listener, split: str, noise: float
    ) -> dict[str, Any]:
        """Return `held_out_success` and related results of a fine-tuned pair on `split`, under channel `noise`."""
        return {}

    def build_language_charts(
        self, game: Game, load_records: Callable[[], dict[str, list[Record]]]
    ) -> list[ReportChart]:
        """Return extra charts for a report. `load_records` reads a sample of episodes, by speaker name."""
        return []


def load_game_baselines(kit: Kit) -> GameBaselines:
    """Return an instance of the class that `kit.baselines_entry_point` names, or else the defaults."""
    if kit.baselines_entry_point is None:
        return GameBaselines()
    baselines_class = pkgutil.resolve_name(kit.baselines_entry_point)
    return baselines_class()
