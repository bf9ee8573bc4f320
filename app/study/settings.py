"""The settings of `task=serve`."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from refgame.experiments.evaluation.settings import (
    UNUSED_WITH_ROUNDS_FILE,
    AgentAssignmentSettings,
    is_human,
    make_listener_setting,
    make_repetitions_setting,
    make_speaker_setting,
)
from refgame.utils.config import make_setting_field
from refgame.utils.errors import InputError

_PARTICIPANT_ROLES = ("listener", "speaker")
_UNUSED_WITH_REPETITIONS = {"with repetitions, which sets a game's length": lambda settings: settings.repetitions}
_UNUSED_WITH_SPEAKER_LIST = {"with speakers=[...]": lambda settings: settings.speakers}
_UNUSED_WITH_HUMAN_SPEAKERS = {
    "with seat=speaker, where participants are the speakers": lambda settings: settings.seat == "speaker"
}
_UNUSED_WITH_HUMAN_LISTENERS = {
    "with seat=listener, where participants are the listeners": lambda settings: settings.seat == "listener"
}


@dataclass(frozen=True, kw_only=True)
class StudySettings(AgentAssignmentSettings):
    """The settings of `task=serve`. `seat` is the participants' role; an agent has the other."""

    task_name = "serve"
    has_participants = True
    seat: str | None = make_setting_field(
        None,
        "the role of all participants; required for a real study",
        effective_default="each participant chooses",
        choices=_PARTICIPANT_ROLES,
    )
    speaker: Any = make_speaker_setting(unused_when=_UNUSED_WITH_HUMAN_SPEAKERS | _UNUSED_WITH_SPEAKER_LIST)
    speakers: list[str] | None = make_setting_field(
        None, "several speakers to interleave, as in [s1,tuned]", unused_when=_UNUSED_WITH_HUMAN_SPEAKERS
    )
    listener: Any = make_listener_setting(unused_when=_UNUSED_WITH_HUMAN_LISTENERS)
    episodes: int = make_setting_field(
        20, "rounds per participant", bounds=(1,), unused_when=UNUSED_WITH_ROUNDS_FILE | _UNUSED_WITH_REPETITIONS
    )
    repetitions: int | None = make_repetitions_setting()
    stimuli: str | None = make_setting_field(
        None,
        "whether all participants get the same rounds and messages",
        effective_default="same with a table, else own",
        choices=("same", "own"),
    )
    consent: str | None = make_setting_field(None, "a text or Markdown file that participants must agree to")
    instructions: str | None = make_setting_field(None, "a text or Markdown file that replaces the instructions")
    practice: str | None = make_setting_field(None, "unscored rounds before the study: a count, or a table")
    feedback: bool = make_setting_field(True, "show participants the outcome of each round")
    completion: str | None = make_setting_field(None, "the URL offered to participants who finish")
    device: str = make_setting_field("auto", "a study always runs on the CPU", choices=("auto", "cpu"))
    host: str = make_setting_field("127.0.0.1", "the address to listen on")
    port: int = make_setting_field(8000, "the port to listen on", bounds=(0, 65535))

    def __post_init__(self) -> None:
        super().__post_init__()
        if is_human(self.listener):
            raise InputError("listener=human only replays recorded choices; for live listeners, use seat=listener")
        if self.completion and not (urlsplit(self.completion).scheme in ("http", "https") and "//" in self.completion):
            raise InputError(f"completion={self.completion} must be an absolute URL that starts with https://")

    def require_participant_role(self) -> None:
        """Raise InputError if `seat` is unset although participants are recruited or share their rounds."""
        is_set_by_label = {
            "rounds=": self.rounds is not None,
            "corpus=": self.corpus is not None,
            "consent=": self.consent is not None,
            "completion=": self.completion is not None,
            "stimuli=same": self.stimuli == "same",
            "speaker=human": self.is_replay,
        }
        provided_labels = [label for label, is_set in is_set_by_label.items() if is_set]
        if provided_labels and self.seat is None:
            raise InputError(
                f"task=serve with {provided_labels[0]} requires seat=listener or seat=speaker: "
                "without seat, a participant can choose the speaker's role and see the targets"
            )

    @property
    def participant_roles(self) -> tuple[str, ...]:
        """The roles that a participant can take."""
        return (self.seat,) if self.seat else _PARTICIPANT_ROLES

    @property
    def agent_roles(self) -> tuple[str, ...]:
        """The roles that need an agent."""
        return tuple(role for role in ("speaker", "listener") if role != self.seat)
