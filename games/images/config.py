"""The settings, defaults and wording of `game=images`."""

from dataclasses import dataclass

from refgame.games.kit import (
    ROUND_SAMPLING_TASKS,
    Kit,
    make_context_size_field,
    make_data_field,
    make_max_words_field,
    make_split_field,
)
from refgame.utils.config import make_setting_field


@dataclass
class ImageSettings:
    """The command-line settings of `game=images`."""

    context_size: int = make_context_size_field(2)
    max_words: int | None = make_max_words_field(1)
    split: str = make_split_field("dev", "concepts")
    photos: str | None = make_setting_field(
        None, "the directory of the album's photos, required only to display them", tasks=ROUND_SAMPLING_TASKS
    )
    data: str | None = make_data_field("visa")


_FINETUNE_DEFAULTS = {"kl": 0.001, "word_cost": 0.0, "lr": 0.0003, "blur": 0.6}


def _get_game_class() -> type:
    """Import and return the game's class. The import is deferred because it loads PyTorch."""
    from .game import ImageGame

    return ImageGame


IMAGES = Kit(
    get_game_class=_get_game_class,
    agents_entry_point="refgame.agents.images.registry:AGENTS",
    baselines_entry_point="refgame.baselines.images.registry:ImageBaselines",
    settings=ImageSettings,
    crossplay_speakers=("s0", "s1", "tuned"),
    crossplay_listeners=("l0", "l2", "best"),
    # With the colour papers' alpha, the few informative words of about 1,300 would get too little probability mass.
    rsa={"alpha": 30.0},
    learning={"speaker": _FINETUNE_DEFAULTS, "listener": _FINETUNE_DEFAULTS, "both": _FINETUNE_DEFAULTS},
    partners=("visa",),
    validators={"speaker": "dan", "listener": "dan"},
    on_cpu=("train", "finetune", "compare", "reproduce"),
    terms={
        "far": "An easy round, whose photos are of different categories, such as a dog and a chair.",
        "close": "A hard round, whose photos are of one category, such as a dog and a fox.",
        "DAN": "The Discriminative Attribute Network. It names an attribute that one photo has and the other lacks.",
        "best": "The name of our stronger model, which is this game's s0 and l0.",
        "visa": "A listener that knows the true attributes of each concept, from the ViSA data set.",
        "siglip": "A listener that matches words with photos, and never learned this game.",
        "F1": "From 0 to 1: high only if a model finds most true attributes (recall) and few false ones (precision).",
    },
    noun="photo",
    speakers_hint=", with attributes such as “has feathers” or “doesn't swim”",
    has_word_list=True,
)
