"""The settings, defaults and wording of `game=tangrams`."""

from dataclasses import dataclass

from refgame.games.kit import (
    ROUND_SAMPLING_TASKS,
    UNUSED_WHEN_REPLAYED,
    Kit,
    make_data_field,
    make_max_words_field,
    make_split_field,
)
from refgame.games.pictures.config import make_picture_context_size_field
from refgame.utils.config import make_setting_field


@dataclass
class TangramSettings:
    """The command-line settings of `game=tangrams`."""

    context_size: int = make_picture_context_size_field(10)
    max_words: int | None = make_max_words_field(12)
    split: str = make_split_field("dev", "shapes")
    classic: bool = make_setting_field(
        False,
        "sample from the twelve shapes of the human studies",
        tasks=("play", "crossplay", "serve"),
        unused_when=UNUSED_WHEN_REPLAYED,
    )
    download: bool = make_setting_field(False, "download the shapes for the report too", tasks=ROUND_SAMPLING_TASKS)
    data: str | None = make_data_field("tangrams")


# Human success rate and message length by repetition, from a run on RefBank's hawkins2020_characterizing_cued.
# A test compares these values with that run.
_HAWKINS_HUMAN_CURVES = {
    "source": "Hawkins et al. 2020, twelve shapes",
    "by_repetition": {"1": 0.784, "2": 0.871, "3": 0.914, "4": 0.934, "5": 0.958, "6": 0.957},
    "words_by_repetition": {"1": 16.57, "2": 10.27, "3": 6.73, "4": 4.81, "5": 4.26, "6": 3.77},
}
_FINETUNE_DEFAULTS = {"lr": 0.001, "kl": 0.03, "blur": 0.3}


def _get_game_class() -> type:
    """Import and return the game's class. The import is deferred because it loads PyTorch."""
    from .game import TangramGame

    return TangramGame


TANGRAMS = Kit(
    get_game_class=_get_game_class,
    agents_entry_point="refgame.agents.tangrams.registry:AGENTS",
    baselines_entry_point="refgame.baselines.tangrams.registry:TangramBaselines",
    settings=TangramSettings,
    crossplay_speakers=("s0", "s1", "tuned"),
    crossplay_listeners=("l0", "l2", "best"),
    adapting={"listener": "best"},
    learning={"speaker": _FINETUNE_DEFAULTS, "listener": _FINETUNE_DEFAULTS, "both": _FINETUNE_DEFAULTS},
    validators={"speaker": "best"},
    peoples_games=_HAWKINS_HUMAN_CURVES,
    noun="shape",
)
