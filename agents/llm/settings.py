"""The settings of `chat:MODEL` and `hf:MODEL`, and the recognition of the latter without importing PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from refgame.utils.config import (
    ValidatedSettings,
    expand_role_prefixes,
    flatten_role_settings,
    get_role_settings,
    get_setting_specs,
    make_setting_field,
)
from refgame.utils.errors import InputError


def _make_chat_field(name: str, default: Any, help: str, **details: Any) -> Any:
    """Return a dataclass field for the command-line key `chat.NAME`. `details` are fields of `SettingSpec`."""
    return make_setting_field(default, help, key=f"chat.{name}", **details)


@dataclass(frozen=True)
class ChatSettings(ValidatedSettings):
    """The connection, prompt and generation settings of a chat agent."""

    url: str | None = _make_chat_field("url", None, "the server URL of chat:MODEL, such as http://localhost:11434/v1")
    prompt: str | None = _make_chat_field("prompt", None, "a custom prompt: a file path or the text")
    as_pictures: bool | None = _make_chat_field(
        "as_pictures", None, "send pictures instead of text", effective_default="as the game has them"
    )
    temperature: float | None = _make_chat_field(
        "temperature", None, "sampling temperature", effective_default="0; 1 to sample", bounds=(0, 2)
    )
    max_tokens: int | None = _make_chat_field(
        "max_tokens", None, "token limit of an answer", effective_default="the server's; 32 for hf:", bounds=(1,)
    )
    parallel: int = _make_chat_field("parallel", 8, "concurrent requests", bounds=(1, 256))
    timeout: float = _make_chat_field("timeout", 60.0, "seconds to wait for an answer", bounds=(0.01, 3600))
    retries: int = _make_chat_field(
        "retries", 6, "retries of a request that fails, times out or is rate-limited", bounds=(0, 100)
    )
    cache: bool = _make_chat_field("cache", True, "cache answers on disk, and never repeat a request")
    dtype: str = _make_chat_field(
        "dtype", "float32", "the precision of hf:MODEL", choices=("float32", "bfloat16", "float16")
    )

    def __post_init__(self) -> None:
        """Validate the settings, including the syntax of `url`."""
        super().__post_init__()
        if self.url is None:
            return
        if set("@?#") & set(self.url):  # may be a credential: never echoed, and rejected before a run stores it
            raise InputError(
                "chat.url must not contain a password or a query: put the key in the variable OPENAI_API_KEY"
            )
        try:
            url_parts = urlsplit(self.url)
            is_valid = url_parts.scheme in ("http", "https") and url_parts.hostname and url_parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(f"chat.url={self.url} is not an HTTP URL such as http://localhost:11434/v1")


# The keys have no `chat.` prefix.
CHAT_SETTING_SPECS = expand_role_prefixes({spec.field_name: spec for spec in get_setting_specs(ChatSettings).values()})


def parse_hugging_face_name(name: str) -> str | None:
    """Return MODEL if the agent's `name` is `hf:MODEL`, and otherwise None."""
    prefix, separator, model = name.strip().partition(":")
    return model.strip() if separator and prefix.lower() == "hf" else None


def get_language_model_role(model: str) -> str | None:
    """Return "speaker" if `model` is `hf:MODEL` or `s0@hf:MODEL`, "listener" if it is `l0@hf:MODEL`, and else None."""
    name = model.strip().lower()
    if parse_hugging_face_name(name.removeprefix("s0@")) is not None:
        return "speaker"
    return None if parse_hugging_face_name(name.removeprefix("l0@")) is None else "listener"


def get_adapter_directory(agent_directory: Path, role: str) -> Path:
    """Return the subdirectory of `agent_directory` that holds the LoRA adapter of `role`, in PEFT's format."""
    return agent_directory / f"{role}_adapter"


def is_language_model(agent: Any, role: str) -> bool:
    """Return whether `agent`, a name, a run directory or an object, is a Hugging Face model in `role`."""
    if not isinstance(agent, str | Path):
        return getattr(agent, "is_language_model", False)
    if get_language_model_role(str(agent)):
        return True
    return get_adapter_directory(Path(agent).expanduser(), role).is_dir()


def flatten_chat_settings(chat: Any) -> dict[str, Any]:
    """Return the settings in the mapping `chat`, flattened to the keys of `CHAT_SETTING_SPECS`."""
    if not isinstance(chat, Mapping | None):
        raise InputError("chat must be a dictionary such as {'url': 'http://localhost:11434/v1'}")
    return flatten_role_settings(chat or {}, CHAT_SETTING_SPECS, "chat setting")


def get_role_chat_settings(chat: Any, role: str) -> dict[str, Any]:
    """Return the settings in the mapping `chat` that apply to `role`, without prefixes."""
    return get_role_settings(flatten_chat_settings(chat), role)
