"""The settings, defaults and wording of `game=pictures`."""

from dataclasses import dataclass

from refgame.games.kit import ROUND_SAMPLING_TASKS, Kit, make_max_words_field, make_split_field
from refgame.utils.config import make_setting_field
from refgame.utils.errors import MAX_CANDIDATES


def make_picture_context_size_field(default: int) -> int:
    """Return a `context_size` field that also applies to recorded rounds, as a caption table has no distractors."""
    return make_setting_field(
        default,
        "candidates per round",
        bounds=(2, MAX_CANDIDATES),
        tasks=(*ROUND_SAMPLING_TASKS, "train", "fit", "compare"),
    )


@dataclass
class PictureSettings:
    """The command-line settings of `game=pictures`."""

    photos: str | None = make_setting_field(None, "a directory of pictures, or a table that lists them")
    encoder: str = make_setting_field(
        "google/siglip-base-patch16-224", "a contrastive model on Hugging Face, or its directory"
    )
    context_size: int = make_picture_context_size_field(4)
    max_words: int | None = make_max_words_field(12)
    split: str | None = make_split_field(None, "pictures; all of them, or dev if an agent was trained on some")


# The episode count is low because the contrastive model must encode every new message.
_FINETUNE_DEFAULTS = {"episodes": 20_000, "contexts": 128, "lr": 0.002}


def _get_game_class() -> type:
    """Import and return the game's class. The import is deferred because it loads PyTorch."""
    from .game import PictureGame

    return PictureGame


PICTURES = Kit(
    get_game_class=_get_game_class,
    agents_entry_point="refgame.agents.pictures.registry:AGENTS",
    baselines_entry_point="refgame.baselines.pictures.registry:PictureBaselines",
    settings=PictureSettings,
    rsa={"sets": 1},
    usual_model="pair",
    learning={"speaker": _FINETUNE_DEFAULTS, "listener": _FINETUNE_DEFAULTS, "both": _FINETUNE_DEFAULTS},
    noun="picture",
)
