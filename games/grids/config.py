"""The settings, defaults and wording of `game=grids`."""

from dataclasses import dataclass

from refgame.games.kit import Kit, make_context_size_field, make_data_field, make_max_words_field


@dataclass
class GridSettings:
    """The command-line settings of `game=grids`."""

    context_size: int = make_context_size_field(3)
    max_words: int | None = make_max_words_field(12)
    data: str | None = make_data_field("grids")


def _get_game_class() -> type:
    """Import and return the game's class. The import is deferred because it loads PyTorch."""
    from .game import GridGame

    return GridGame


GRIDS = Kit(
    get_game_class=_get_game_class,
    agents_entry_point="refgame.agents.grids.registry:AGENTS",
    baselines_entry_point="refgame.baselines.grids.registry:GridBaselines",
    settings=GridSettings,
    crossplay_speakers=("s0", "s1", "tuned"),
    crossplay_listeners=("l0", "l2", "best"),
    rsa={"fluency": 0.01},
    learning={
        "speaker": {"lr": 0.002},
        "listener": {"lr": 0.002, "rehearsal": 1.0},
        "both": {"lr": 0.002, "rehearsal": 1.0},
    },
    validators={"speaker": "best"},
    like_people=("s0", "best"),
    on_cpu=("train", "finetune", "compare"),
    terms={
        "far": "An easy round: where the grids differ, their colours are far apart.",
        "split": "A round in which one distractor's colours are close to the target's, and the other's are far.",
        "close": "A hard round: where the grids differ, their colours are alike.",
        "best": "The name of our strongest shipped model.",
        "held-out": "The name of the judge, a listener that learned from other games than the players did.",
    },
    noun="colour grid",
    speakers_hint=", with words such as “top left is bright green”",
    chat_hint="Each has 3 × 3 cells. As text, it is their nine colours, row by row from the top left.",
)
