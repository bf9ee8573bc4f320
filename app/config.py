"""Resolves command-line overrides into the settings of a task and a game, and formats `--help`."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_origin

from refgame.experiments.settings import resolve_settings
from refgame.games.registry import DEFAULT_GAME, GAMES, get_game_settings
from refgame.utils.config import (
    SettingSpec,
    ValidatedSettings,
    get_setting_specs,
    make_setting_field,
    reject_unused_setting,
)
from refgame.utils.errors import make_unknown_name_error

from .tasks import TASKS


@dataclass(frozen=True)
class CommonSettings(ValidatedSettings):
    """The command-line settings of every task."""

    task: str = make_setting_field("play", "the task to run", choices=tuple(TASKS))
    game: str = make_setting_field(DEFAULT_GAME, f"{', '.join(GAMES)}, or the import path of a class with deal(rng)")
    out: str | None = make_setting_field(None, "the output directory", effective_default="a new one under runs/")
    resume: bool = make_setting_field(False, "resume the interrupted run in out=")


@dataclass(frozen=True)
class ParsedCommand:
    """The validated settings of one command."""

    common_settings: CommonSettings
    task_settings: Any  # an instance of the task's `settings_class`
    game_settings: dict[str, Any]  # keyword arguments of `load_game`
    overrides: dict[str, Any]  # the parsed values that the user set, by command-line key

    @classmethod
    def from_overrides(cls, overrides: Mapping[str, Any]) -> ParsedCommand:
        """Parse `overrides`, the raw values by key. Raise InputError if one is unknown, invalid or has no effect."""
        common_specs = get_setting_specs(CommonSettings)
        common_settings = CommonSettings(**{key: value for key, value in overrides.items() if key in common_specs})
        game_name = common_settings.game
        task_name = common_settings.task
        settings_class = TASKS[task_name].settings_class
        game_specs = {
            key: spec for key, spec in get_game_settings(game_name).items() if _is_used_by_task(spec, task_name)
        }
        specs = game_specs | get_setting_specs(settings_class) | common_specs

        values_by_key: dict[str, Any] = {}
        values_by_field: dict[str, Any] = {}
        for key, raw_value in overrides.items():
            if key not in specs:
                reject_unused_setting(key, _get_unused_reason(key, common_settings))
            value = _parse_value(specs[key], raw_value)
            values_by_key[key] = value
            field_name = specs[key].field_name
            if key.startswith(f"{field_name}."):  # a member of a group, such as `rsa.alpha`
                group_values = values_by_field.setdefault(field_name, {})
                group_values[key.removeprefix(f"{field_name}.")] = value
            elif key not in common_specs:
                values_by_field[field_name] = value
        task_settings, game_settings = resolve_settings(game_name, settings_class, values_by_field)
        return cls(common_settings, task_settings, game_settings, values_by_key)


def get_all_setting_specs() -> dict[str, SettingSpec]:
    """Return the settings of all tasks and all registered games, by command-line key."""
    specs = dict(get_setting_specs(CommonSettings))
    for task in TASKS.values():
        specs |= get_setting_specs(task.settings_class)
    for game_name in GAMES:
        specs |= get_game_settings(game_name)
    return specs


def _is_used_by_task(game_spec: SettingSpec, task_name: str) -> bool:
    return not game_spec.tasks or task_name in game_spec.tasks


def _parse_value(spec: SettingSpec, value: Any) -> Any:
    """Convert `value`, usually a string, to the type of `spec`.

    The settings of a user's game have no declared type, so they are parsed as Python literals where possible.
    """
    if isinstance(value, str) and get_origin(spec.value_type) is list:
        items = value.removeprefix("[").removesuffix("]").split(",")
        value = [item.strip(" '\"") for item in items if item.strip()]
    if isinstance(value, str) and spec.value_type is Any and not isinstance(spec.effective_default, str):
        literal = value.capitalize() if value in ("true", "false") else value
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(literal)
    if spec.value_type is str:
        value = str(value)
    return spec.parse_value(value)


def _get_unused_reason(key: str, common_settings: CommonSettings) -> str:
    """Return a phrase that names the other tasks or games that have `key`. Raise InputError if there are none."""
    all_specs = get_all_setting_specs()
    game_specs = get_game_settings(common_settings.game)
    if key not in all_specs:
        raise make_unknown_name_error("setting", key, [*all_specs, *game_specs], "see --help")

    game_names = [name for name in GAMES if key in get_game_settings(name)]
    if game_names and key not in game_specs:
        other_game_spec = get_game_settings(game_names[0])[key]
        if _is_used_by_task(other_game_spec, common_settings.task):
            return f"on game={common_settings.game}; it is for {', '.join(game_names)}"

    game_spec_tasks = game_specs[key].tasks if key in game_specs else ()
    task_names = [
        name for name, task in TASKS.items() if key in get_setting_specs(task.settings_class) or name in game_spec_tasks
    ]
    valid_names = ", ".join(task_names or game_names)
    return f"on task={common_settings.task}; it is for {valid_names}"


def format_help() -> str:
    """Return the text of `--help`: the tasks, their settings, and then the settings of each game."""
    lines = ["usage: refgame KEY=VALUE ...        (-m KEY=A,B,C sweeps)", "", "tasks:"]
    lines += [f"  {name:<15}{task.help}" for name, task in TASKS.items()]
    sections = _group_task_setting_lines()
    for game_name in GAMES:
        sections[f"game={game_name}"] = [_format_setting_line(spec) for spec in get_game_settings(game_name).values()]
    for title, setting_lines in sections.items():
        lines += ["", f"settings of {title}:", *setting_lines]
    lines += ["", "RSA settings can differ by role, as in rsa.speaker.alpha or rsa.listener.cost."]
    return "\n".join(lines)


def _group_task_setting_lines() -> dict[str, list[str]]:
    """Return the help lines of the tasks' settings, by a title that lists the tasks that share them."""
    task_names_by_line: dict[str, list[str]] = {}
    for task_name, task in TASKS.items():
        specs = get_setting_specs(CommonSettings) | get_setting_specs(task.settings_class)
        for key, spec in specs.items():
            if key.count(".") < 2:  # omits per-role keys such as `rsa.speaker.alpha`
                line = _format_setting_line(spec, _format_game_defaults(task_name, key))
                task_names_by_line.setdefault(line, []).append(task_name)

    lines_by_title: dict[str, list[str]] = {}
    for line, task_names in task_names_by_line.items():
        title = "all tasks" if len(task_names) == len(TASKS) else ", ".join(task_names)
        lines_by_title.setdefault(title, []).append(line)
    return lines_by_title


def _format_game_defaults(task_name: str, key: str) -> list[str]:
    """Return "GAME VALUE" for each game that overrides the default of the task's setting `key`."""
    settings_class = TASKS[task_name].settings_class
    spec = get_setting_specs(settings_class).get(key)
    declared_defaults = settings_class()
    rsa_key = key.removeprefix("rsa.")
    labels = []
    for game_name, kit in GAMES.items():
        if key.startswith("rsa.") and rsa_key in kit.rsa:
            labels.append(f"{game_name} {kit.rsa[rsa_key]:g}")
        elif spec is not None:
            game_default = getattr(settings_class.from_game_defaults(kit), spec.field_name)
            if game_default != getattr(declared_defaults, spec.field_name):
                labels.append(f"{game_name} {game_default}")
    return labels


def _format_setting_line(spec: SettingSpec, game_defaults: Sequence[str] = ()) -> str:
    """Return the help line of `spec`: its key, description, choices and defaults."""
    line = f"  {spec.key:<14} {spec.help}"
    if spec.choices:
        line += f": {' | '.join(spec.choices)}"
    defaults = list(game_defaults)
    if spec.effective_default is not None:
        defaults.insert(0, _format_default(spec.effective_default))
    if defaults:
        line += f" ({'; '.join(defaults)})"
    return line


def _format_default(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return str(list(value))
    return str(value)
