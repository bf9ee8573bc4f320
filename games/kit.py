"""A game's configuration (`Kit`), and factories for the settings fields that several games declare."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from refgame.utils.config import make_setting_field
from refgame.utils.errors import MAX_CANDIDATES, MAX_MODEL_WORDS

SPLITS = ("train", "dev", "test")
DEFAULT_MAX_WORDS = 12  # per message, unless the game declares another default
ROUND_SAMPLING_TASKS = ("play", "crossplay", "finetune", "serve")  # the tasks whose rounds a user can configure
UNUSED_WHEN_REPLAYED = {"with rounds that are replayed": lambda task: getattr(task, "is_replay", False)}


@dataclass(frozen=True, kw_only=True)
class Kit:
    """A game's configuration: its agents, judges, training recipes, defaults and wording.

    Every field has a default that suits any game, and is explained where `games/kit.py` declares it.

    >>> Kit(noun="face", rsa={"alpha": 3}).usual_speakers
    ('s1',)
    """

    # A registered game defers these imports, so that `--help` can read its kit without loading PyTorch.
    get_game_class: Callable[[], type] | None = None
    agents_entry_point: str | None = None  # "module:name" of its `GameAgents`; see agents/registry.py
    baselines_entry_point: str | None = None  # "module:name" of its `GameBaselines`; see experiments/registry.py
    settings: type | None = None  # the dataclass that declares its command-line settings

    # A game in one file passes functions instead. They take precedence over those of the entry points.
    speakers: Mapping[str, Callable] = field(default_factory=dict)  # name -> factory(game)
    listeners: Mapping[str, Callable] = field(default_factory=dict)  # `s0`, `l0`, `random` and `human` are built in
    judges: Mapping[str, Callable] = field(default_factory=dict)
    untrained_pair: Callable | None = None  # (game, words) -> (speaker, listener), for `pretrained=false`
    soft_pair: Callable | None = None  # the same for `algorithm=gumbel`
    models: Mapping[str, Callable] = field(default_factory=dict)  # see experiments/supervised/recipes.py
    measures: Callable[..., dict[str, Any]] | None = None  # as `GameBaselines.compute_language_metrics`

    # Default agents by name. The first that is compatible with the rounds' language and candidates is used.
    usual_speakers: Sequence[str] = ("s1",)
    usual_listeners: Sequence[str] = ("l2",)
    proposers: Sequence[str] = ("s0",)
    crossplay_speakers: Sequence[str] = ("s0", "s1")  # `task=crossplay` uses all that are compatible
    crossplay_listeners: Sequence[str] = ("l0", "l2")
    adapting: Mapping[str, str] = field(default_factory=dict)  # role -> base agent of `adaptive`, if not s0 or l0
    rsa: Mapping[str, float] = field(default_factory=dict)  # default values of `RSA`'s fields

    # Training defaults.
    usual_model: str = "l0"  # of `task=train`
    learning: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # `learn=` -> settings of `task=finetune`
    # The same for `pretrained=false`, by `algorithm=`. Those under "ALGORITHM NETWORK" are added for that `network=`.
    inventing: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    partners: Sequence[str] = ("l0",)  # the listeners that reward a fine-tuned speaker
    validators: Mapping[str, str] = field(default_factory=dict)  # learner's role -> agent that selects its checkpoint
    on_cpu: Sequence[str] = ()  # tasks whose networks are so small that `device=auto` selects the CPU

    # Comparisons with humans.
    like_people: tuple[str, str] | None = None  # the speaker and the listener that model humans, for `people=true`
    peoples_games: Mapping[str, Any] = field(default_factory=dict)  # human curves to plot beside repeated games

    # Wording of reports, prompts and the study page.
    terms: Mapping[str, str] = field(default_factory=dict)  # glossary entries
    noun: str = "item"  # for one candidate
    speakers_hint: str = ""  # appended to "Describe the one in the frame"
    chat_hint: str = ""  # explains the text of a candidate to a chat model, before the list of candidates
    has_word_list: bool = False  # if True, the study page shows which words the listener does not know


def make_context_size_field(default: int) -> Any:
    """Return the dataclass field of the `context_size` setting, with the value `default`."""
    return make_setting_field(
        default,
        "candidates per round",
        bounds=(2, MAX_CANDIDATES),
        tasks=ROUND_SAMPLING_TASKS,
        unused_when=UNUSED_WHEN_REPLAYED,
    )


def make_max_words_field(effective_default: int) -> Any:
    """Return the dataclass field of the `max_words` setting. Built-in agents use `effective_default` if it is unset.

    The field itself defaults to None, because only a limit that the user sets may truncate a message.
    """
    return make_setting_field(
        None,
        "maximum words per message",
        effective_default=effective_default,
        bounds=(1, MAX_MODEL_WORDS),
        tasks=(*ROUND_SAMPLING_TASKS, "fit", "compare"),
    )


def make_split_field(default: str | None, item_description: str) -> Any:
    """Return the dataclass field of the `split` setting. `item_description` says what is split, for the help text."""
    unused_when = {
        "with rounds=FILE, all of whose rounds are played": lambda task: getattr(task, "rounds", None) is not None
    }
    return make_setting_field(
        default,
        f"the split of the {item_description}",
        choices=SPLITS,
        tasks=ROUND_SAMPLING_TASKS,
        unused_when=unused_when,
    )


def make_data_field(subdirectory: str) -> Any:
    """Return the dataclass field of the `data` setting, the directory that contains the game's `subdirectory`."""
    return make_setting_field(
        None, f"a directory that contains {subdirectory}/", effective_default="$REFGAME_DATA, else downloaded"
    )
