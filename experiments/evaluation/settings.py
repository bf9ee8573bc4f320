"""The settings of `play` and `crossplay`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from refgame.agents.llm.settings import CHAT_SETTING_SPECS
from refgame.agents.rsa.settings import RSA_SETTING_SPECS
from refgame.experiments.settings import BaseTaskSettings, RaySettings, make_corpus_setting, make_noise_setting
from refgame.games.kit import SPLITS
from refgame.utils.config import make_setting_field
from refgame.utils.errors import MAX_REPETITIONS, InputError

UNUSED_WITH_ROUNDS_FILE = {
    "with rounds=FILE, all of whose rounds are played": lambda settings: settings.rounds is not None
}
DEFAULT_EPISODE_COUNT = 3000
DEFAULT_REPEATED_GAME_COUNT = 100
_AGENT_HELP = "a name, a run directory, an import path, chat:MODEL or hf:MODEL"


@dataclass(frozen=True, kw_only=True)
class AgentAssignmentSettings(BaseTaskSettings):
    """The settings that `assign_agents` reads. Subclasses add `speaker` and `listener`, or their plurals."""

    rounds: Any = make_setting_field(
        None, "a table of rounds, a run directory or a RefBank directory, to play in order"
    )
    keep_excluded: bool = make_setting_field(
        False,
        "play a RefBank study's excluded trials too",
        unused_when={"on rounds that the game samples": lambda settings: not settings.is_replay},
    )
    corpus: Any = make_corpus_setting(unused_when=UNUSED_WITH_ROUNDS_FILE)
    split: str | None = make_setting_field(
        None,
        "the corpus split",
        effective_default="dev",
        choices=SPLITS,
        unused_when={
            **UNUSED_WITH_ROUNDS_FILE,
            "on rounds that the game samples; it selects a corpus split": lambda settings: not settings.is_corpus_used,
        },
    )
    decoding: str = make_setting_field(
        "best",
        "a speaker's best message, or a random sample",
        choices=("best", "sample"),
        unused_when={
            "on speaker=human": lambda settings: all(map(is_human, settings.get_agent_specs("speaker") or [None]))
        },
    )
    rsa: Any = make_setting_field(None, "", group=RSA_SETTING_SPECS)
    chat: Any = make_setting_field(None, "", group=CHAT_SETTING_SPECS)
    has_rollouts = True  # False if the agents only score recorded human responses
    has_participants = False  # True in a study, where people play live
    should_sample_corpus_for_chat = False  # whether chat models play only a sample of a corpus if `episodes` is not set

    @property
    def agent_roles(self) -> tuple[str, ...]:
        """The roles that require an agent."""
        return ("speaker", "listener")

    def get_agent_specs(self, role: str) -> Any:
        """Return the agents specified for `role`, as a collection or a mapping by name; empty if none is specified."""
        agent_specs = getattr(self, f"{role}s", None)
        if agent_specs is None:
            agent_spec = getattr(self, role, None)
            return [] if agent_spec is None else [agent_spec]
        if isinstance(agent_specs, str) or not isinstance(agent_specs, Collection):
            return [agent_specs]
        if not agent_specs:
            raise InputError(f"{role}s=[] is empty")
        return agent_specs

    @property
    def is_replay(self) -> bool:
        """Whether the rounds come from a table or a corpus, instead of being sampled by the game."""
        if self.rounds is not None or self.corpus is not None:
            return True
        return any(map(is_human, self._list_agent_specs("speaker")))

    @property
    def is_choice_replay(self) -> bool:
        """Whether a listener is `human`, which replays the recorded choices."""
        return any(map(is_human, self._list_agent_specs("listener")))

    @property
    def is_corpus_used(self) -> bool:
        """Whether recorded rounds are loaded, to replay them or for `people=true`."""
        return self.is_replay or getattr(self, "people", False)

    @property
    def agent_specs(self) -> list[Any]:
        """The specified speakers, followed by the specified listeners."""
        return self._list_agent_specs("speaker") + self._list_agent_specs("listener")

    def _list_agent_specs(self, role: str) -> list[Any]:
        agent_specs = self.get_agent_specs(role)
        return list(agent_specs.values() if hasattr(agent_specs, "values") else agent_specs)


def is_human(agent: Any) -> bool:
    """Return whether `agent`, a name or an object, is the `human` agent, which replays recorded responses."""
    if isinstance(agent, str):
        return agent.strip().lower() == "human"
    return getattr(agent, "is_human", False)


def make_speaker_setting(**spec_fields: Any) -> Any:
    """Return the dataclass field for `speaker=`. `spec_fields` are additional fields of `SettingSpec`."""
    return make_setting_field(None, _AGENT_HELP, effective_default="s1", **spec_fields)


def make_listener_setting(**spec_fields: Any) -> Any:
    """Return the dataclass field for `listener=`. `spec_fields` are additional fields of `SettingSpec`."""
    return make_setting_field(None, _AGENT_HELP, effective_default="l2", **spec_fields)


def make_episodes_setting(help_text: str, effective_default: str) -> Any:
    """Return the dataclass field for `episodes=`. `--help` shows `help_text` and `effective_default`."""
    return make_setting_field(
        None, help_text, effective_default=effective_default, bounds=(1,), unused_when=UNUSED_WITH_ROUNDS_FILE
    )


def make_repetitions_setting() -> Any:
    """Return the dataclass field for `repetitions=`."""
    help_text = "makes an episode a game in which each candidate is the target this often"
    return make_setting_field(None, help_text, bounds=(1, MAX_REPETITIONS))


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings(AgentAssignmentSettings, RaySettings):
    """The settings that `play` and `crossplay` share."""

    should_sample_corpus_for_chat = True
    episodes: int | None = make_episodes_setting(
        "rounds or games to sample from the game or a corpus",
        f"{DEFAULT_EPISODE_COUNT} rounds or {DEFAULT_REPEATED_GAME_COUNT} games; all; with chat models, at most 100",
    )
    people: bool = make_setting_field(False, "estimate the speaker's success with the corpus's listeners")
    judges: bool = make_setting_field(True, "whether judges listen too")
    noise: float = make_noise_setting()
    repetitions: int | None = make_repetitions_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noise and self.is_choice_replay:
            raise InputError("noise cannot affect listener=human, whose choices are replayed")
        if self.people and (self.noise or self.repetitions):
            raise InputError("people=true supports only the corpus's single rounds: omit noise and repetitions")


@dataclass(frozen=True, kw_only=True)
class PlaySettings(EvaluationSettings):
    """The settings of `task=play`."""

    task_name = "play"
    speaker: Any = make_speaker_setting()
    listener: Any = make_listener_setting()


@dataclass(frozen=True, kw_only=True)
class CrossplaySettings(EvaluationSettings):
    """The settings of `task=crossplay`."""

    task_name = "crossplay"
    speakers: list[str] | None = make_setting_field(None, "agents, as [s0,s1]", effective_default="the game's own")
    listeners: list[str] | None = make_setting_field(None, "agents, as [l0,l2]", effective_default="the game's own")
