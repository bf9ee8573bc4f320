"""The settings, defaults and wording of `game=colors`."""

from dataclasses import dataclass

from refgame.games.kit import (
    Kit,
    make_context_size_field,
    make_data_field,
    make_max_words_field,
)


@dataclass
class ColorSettings:
    """The command-line settings of `game=colors`."""

    context_size: int = make_context_size_field(3)
    max_words: int | None = make_max_words_field(12)
    data: str | None = make_data_field("colors")


def _get_game_class() -> type:
    """Import and return the game's class. The import is deferred because it loads PyTorch."""
    from .game import ColorGame

    return ColorGame


COLORS = Kit(
    get_game_class=_get_game_class,
    agents_entry_point="refgame.agents.colors.registry:AGENTS",
    baselines_entry_point="refgame.baselines.colors.registry:ColorBaselines",
    settings=ColorSettings,
    usual_speakers=("s1", "s1@best"),
    usual_listeners=("l2", "best"),
    proposers=("s0", "best"),
    crossplay_speakers=("s0", "s1", "tuned"),
    crossplay_listeners=("l0", "l2", "best"),
    rsa={"alpha": 0.544, "fluency": 0.01},  # alpha as in Monroe et al. (2017)
    learning={
        "speaker": {"episodes": 1_000_000, "rehearsal": 1.0},
        "listener": {"lr": 0.002, "rehearsal": 1.0},
        "both": {"lr": 0.002, "rehearsal": 1.0},
    },
    partners=("l0", "contrast"),
    validators={"speaker": "l1", "listener": "best"},
    like_people=("s0", "best"),
    on_cpu=("train", "finetune", "compare"),
    terms={
        "far": "An easy round, in which the colours are far apart.",
        "split": "A round in which one distractor is close to the target, and one is far from it.",
        "close": "A hard round, in which all the colours are alike.",
        "quadratic": "Like contrast and transformer, the name of a judge. Each is another kind of neural network.",
        "best": "The name of our strongest shipped model.",
        "le": "Like la, lb, lc and le2, a blend of the opinions of l0, l1 and l2.",
        "drift": "How far the colours that a speaker uses a word for are from people's. A ΔE of 2 can just be seen.",
        "misuse": "How often a colour word is said of a colour that people would not use it for.",
    },
    noun="colour",
)
