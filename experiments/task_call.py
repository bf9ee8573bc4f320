"""A task that is called from Python, and the settings that it and the equivalent command store in `settings.json`."""

import re
import shlex
from collections.abc import Callable, Mapping, Set
from dataclasses import fields
from numbers import Number
from pathlib import Path
from typing import Any

import torch

from refgame.agents.llm.settings import flatten_chat_settings
from refgame.agents.rsa.settings import flatten_rsa_settings
from refgame.games import Game
from refgame.games.registry import get_game_settings, strip_agent_wrappers
from refgame.utils.config import get_setting_specs
from refgame.utils.credentials import hash_credentials, is_credential_key

from .run_folder import RunFolder
from .settings import BaseTaskSettings, resolve_game_and_settings

_FLATTEN_FUNCTION_BY_GROUP = {"rsa": flatten_rsa_settings, "chat": flatten_chat_settings}
_LOCAL_KEYS = ("out", "resume", "data")  # the stored command omits these


class TaskCall:
    """A call of `play`, `crossplay`, `fit`, `train` or `finetune`: its loaded `game` and its validated `settings`.

    Args:
        game: a game, or anything that `load_game` accepts.
        settings_class: declares the task's settings.
        keywords: the task's and the game's settings, by field name. None means not set.
    """

    def __init__(self, game: Any, settings_class: type[BaseTaskSettings], /, **keywords: Any) -> None:
        self.game, self.settings = resolve_game_and_settings(game, settings_class, **keywords)
        self._game_spec = game
        self._keywords = {name: value for name, value in keywords.items() if value is not None}

    def run_task[Results: Mapping[str, Any]](
        self,
        compute_results: Callable[[Any], Results],
        folder: RunFolder | Path | str | None,
        resolved_settings: Mapping[str, Any] | None = None,
        resume: bool = False,
    ) -> Results:
        """Return the result of `compute_results`, whose argument is a `RunFolder`, or None if `folder` is None.

        Args:
            compute_results: runs the task.
            folder: an open `RunFolder`, which the caller finishes, or the path of one to open and finish here.
            resolved_settings: as for `build_stored_settings`.
            resume: whether to open a path with `resume=True`.
        """
        if folder is None:
            return compute_results(None)
        if isinstance(folder, RunFolder):
            overrides = self._build_overrides(folder)
            folder.set_task_settings(build_stored_settings(self.game, self.settings, overrides, resolved_settings))
            return compute_results(folder)
        with RunFolder(folder, resume=resume) as run_folder:
            results = self.run_task(compute_results, run_folder, resolved_settings)
            run_folder.finish(results)
        return results

    def _build_overrides(self, run_folder: RunFolder) -> dict[str, Any]:
        """Return the parsed arguments of the equivalent command, by command-line key."""
        task_specs = get_setting_specs(type(self.settings))
        key_by_field = {spec.field_name: key for key, spec in task_specs.items()}
        game_specs = get_game_settings(self._game_spec)
        game_name = self._game_spec if isinstance(self._game_spec, str) else self.game.name

        overrides: dict[str, Any] = {"task": self.settings.task_name, "game": game_name}
        for name, value in self._keywords.items():
            if name in _FLATTEN_FUNCTION_BY_GROUP:
                for entry_name, entry_value in _FLATTEN_FUNCTION_BY_GROUP[name](value).items():
                    key = f"{name}.{entry_name}"
                    overrides[key] = task_specs[key].parse_value(entry_value)
            elif name in key_by_field:
                overrides[key_by_field[name]] = getattr(self.settings, name)
            else:
                overrides[name] = game_specs[name].parse_value(value) if name in game_specs else value
        return overrides | {"out": run_folder.requested_path, "resume": run_folder.is_resumed or None}


def build_stored_settings(
    game: Game, settings: BaseTaskSettings, overrides: Mapping[str, Any], resolved_settings: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the `settings` entry of `settings.json`, without the values that are None.

    Args:
        game: the loaded game.
        settings: the task's settings.
        overrides: the parsed values that the user set, by command-line key.
        resolved_settings: values that the task has resolved, such as its default agents. They take precedence.
    """
    values: dict[str, Any] = {"task": settings.task_name, "game": game.name}
    values |= {field.name: getattr(settings, field.name) for field in fields(settings) if field.repr}
    values |= hash_credentials(overrides)
    values |= {"context_size": game.context_size, "max_words": game.max_words}
    values |= resolved_settings or {}
    values |= dict.fromkeys(_FLATTEN_FUNCTION_BY_GROUP)  # their members are stored under dotted keys

    # The command is copied into saved agents, which users share, so it must not reveal directories or credentials.
    public_overrides = {key: value for key, value in overrides.items() if key not in _LOCAL_KEYS}
    values["command"] = format_command(_to_plain_data(public_overrides, _strip_parent_directories))
    return _to_plain_data({key: value for key, value in values.items() if value is not None}, str)


def format_command(overrides: Mapping[str, Any]) -> str:
    """Return the shell command that sets `overrides`, the values by command-line key. It omits credentials."""
    arguments = [f"{key}={_format_value(value)}" for key, value in overrides.items() if not is_credential_key(key)]
    return shlex.join(["refgame", *arguments])


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    return str(value)


def _to_plain_data(value: Any, format_text: Callable[[str], str]) -> Any:
    """Return `value` as data that JSON can hold, with `format_text` applied to each string and path in it.

    A class or function becomes its name, and any other object the name of its class. An object's `repr` is never used,
    because it may contain a credential or a memory address.
    """
    if value is None or isinstance(value, Number):
        return value
    if isinstance(value, str | Path | torch.device):
        return format_text(str(value))
    if isinstance(value, Mapping):
        return {str(key): _to_plain_data(item, format_text) for key, item in value.items()}
    if isinstance(value, Set):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [_to_plain_data(item, format_text) for item in value]
    return getattr(value, "__name__", type(value).__name__)


def _strip_parent_directories(text: str) -> str:
    """Reduce an absolute or existing path in `text` to its last component. A prefix such as `s1@` or `CLASS:` stays."""
    path_text = re.sub(r"^[\w.]{2,}:(?!//)", "", strip_agent_wrappers(text))  # not a drive letter or a URL
    path = Path(path_text)
    if path.is_absolute() or path.exists():
        return text.replace(path_text, path.name)
    return text
