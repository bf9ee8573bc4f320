"""The settings, defaults and wording of `game=objects`."""

from dataclasses import dataclass

from refgame.games.kit import (
    ROUND_SAMPLING_TASKS,
    UNUSED_WHEN_REPLAYED,
    Kit,
    make_context_size_field,
    make_max_words_field,
    make_split_field,
)
from refgame.utils.config import make_setting_field


@dataclass
class ObjectSettings:
    """The command-line settings of `game=objects`."""

    attributes: list[int] = make_setting_field(
        (4, 4, 4),
        "the number of values of each attribute",
        bounds=(2, 10_000),
        tasks=(*ROUND_SAMPLING_TASKS, "train", "fit", "compare"),
    )
    zipf: float = make_setting_field(
        0.0,
        "the nth object is the target with probability proportional to 1 / n^zipf",
        bounds=(0, 10),
        tasks=ROUND_SAMPLING_TASKS,
        unused_when=UNUSED_WHEN_REPLAYED,
    )
    context_size: int = make_context_size_field(3)
    max_words: int | None = make_max_words_field(1)
    split: str = make_split_field("train", "combinations")


# Defaults of `pretrained=false`. The agents are single linear layers, which need a high learning rate. The last
# checkpoint is kept, because the dev split can have too few objects to select one.
_EMERGENCE_DEFAULTS = {"reward": "naming", "lr": 0.2, "variety": 4.0, "entropy": 0.0, "keep": "last"}
# What `network=recurrent` changes. As in the papers, nothing pushes the language toward compositionality.
_RECURRENT_DEFAULTS = {"lr": 0.01, "variety": 0.0, "episodes": 200_000, "contexts": 128}


def _get_game_class() -> type:
    """Import and return the game's class. The import is deferred because it loads PyTorch."""
    from .game import ObjectGame

    return ObjectGame


OBJECTS = Kit(
    get_game_class=_get_game_class,
    agents_entry_point="refgame.agents.objects.registry:AGENTS",
    baselines_entry_point="refgame.baselines.objects.registry:ObjectBaselines",
    settings=ObjectSettings,
    inventing={
        "gumbel": _EMERGENCE_DEFAULTS | {"episodes": 180_000, "contexts": 2048, "minibatches": 8, "num_epochs": 6},
        "reinforce": _EMERGENCE_DEFAULTS | {"episodes": 1_200_000, "contexts": 256, "lr": 0.3},
        "ppo": _EMERGENCE_DEFAULTS | {"episodes": 1_200_000, "lr": 0.3},
        "gumbel recurrent": _RECURRENT_DEFAULTS | {"contexts": 512, "minibatches": 1, "num_epochs": 1},
        "reinforce recurrent": _RECURRENT_DEFAULTS | {"entropy": 0.1},
        "ppo recurrent": _RECURRENT_DEFAULTS | {"entropy": 0.1},
    },
    on_cpu=("train", "finetune", "reproduce"),
    noun="object",
)
