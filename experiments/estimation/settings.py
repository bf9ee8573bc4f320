"""The settings of `fit`."""

from dataclasses import dataclass, field
from typing import Any

from refgame.agents.rsa.settings import flatten_rsa_settings
from refgame.experiments.evaluation.settings import AgentAssignmentSettings, is_human, make_episodes_setting
from refgame.experiments.settings import DeviceSettings
from refgame.utils.config import make_setting_field, reject_unused_setting
from refgame.utils.errors import InputError


@dataclass(frozen=True, kw_only=True)
class FitSettings(AgentAssignmentSettings, DeviceSettings):
    """The settings of `task=fit`. One role has the model to fit, and the other replays the recorded responses."""

    task_name = "fit"
    speaker: Any = make_setting_field(None, "the model of human messages", effective_default="s1")
    listener: Any = make_setting_field(None, "or the model of human choices")
    fit: list[str] | None = make_setting_field(
        None,
        "the parameters to fit",
        effective_default="alpha and cost, unless set",
        choices=("alpha", "cost", "fluency"),
    )
    episodes: int | None = make_episodes_setting("rounds to sample from a corpus", "all")
    decoding: str = field(default="sample", init=False)
    has_rollouts = False
    should_sample_corpus_for_chat = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.listener is not None and self.speaker is not None and is_human(self.speaker) == is_human(self.listener):
            raise InputError("task=fit takes one model: a speaker for human messages, or a listener for human choices")
        if is_human(self.speaker) and self.listener is None:
            raise InputError("speaker=human leaves nothing to fit: specify a listener, as in listener=l2")
        if isinstance(self.fit, str):
            object.__setattr__(self, "fit", [self.fit])
        for key in flatten_rsa_settings(self.rsa):
            parameter = key.removeprefix(f"{self.model_role}.")
            if parameter in (self.fit or ()):
                reject_unused_setting(f"rsa.{key}", f"with fit=[{parameter}], which estimates it: remove one of them")

    @property
    def model_role(self) -> str:
        """The role of the model to fit. The other role is `human`."""
        return "speaker" if self.listener is None or is_human(self.listener) else "listener"

    def get_agent_specs(self, role: str) -> Any:
        """Return the model for `model_role` (by default `s1`), and `human` for the other `role`."""
        if role != self.model_role:
            return ["human"]
        return super().get_agent_specs(role) or ["s1"]

    @property
    def is_replay(self) -> bool:
        """Always True, since only recorded rounds can be fitted."""
        return True
