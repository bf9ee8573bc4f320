"""The settings that several tasks share, and the resolver that the command line and the Python API both use."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from refgame.games.kit import Kit
from refgame.games.registry import CommonGameSettings, get_game_kit, get_game_settings, is_game_instance, load_game
from refgame.utils.config import (
    SettingSpec,
    ValidatedSettings,
    get_setting_specs,
    make_setting_field,
    reject_unused_setting,
)
from refgame.utils.errors import make_unknown_name_error


@dataclass(frozen=True, kw_only=True)
class BaseTaskSettings(ValidatedSettings):
    """The settings that every task has."""

    seed: int = make_setting_field(0, "the random seed", bounds=(0,))
    # The names of the task's and the game's settings that the user set explicitly.
    provided_keys: frozenset[str] = field(default=frozenset(), repr=False)
    task_name: ClassVar[str]  # as in `task=`

    @classmethod
    def from_game_defaults(cls, kit: Kit, **overrides: Any) -> Self:
        """Return the default settings for the game that `kit` describes, with `overrides` applied."""
        return cls(**overrides)

    @property
    def agent_specs(self) -> list[Any]:
        """The agents that these settings specify, as names, paths, classes or objects."""
        return []


@dataclass(frozen=True, kw_only=True)
class DeviceSettings(BaseTaskSettings):
    """The settings of a task that runs networks on a configurable device."""

    device: Any = make_setting_field("auto", "where networks run", choices=("auto", "cpu", "cuda"))


@dataclass(frozen=True, kw_only=True)
class RaySettings(DeviceSettings):
    """The settings of a task that can run on Ray workers."""

    workers: int = make_setting_field(0, "Ray workers; 0 runs in this process", bounds=(0,))
    ray_address: str | None = make_setting_field(
        None,
        "a cluster to join",
        effective_default="start Ray on this machine",
        key="ray.address",
        unused_when={
            "without workers=N": lambda settings: not (settings.workers or getattr(settings, "num_learners", 0))
        },
    )


def make_corpus_setting(**spec_fields: Any) -> Any:
    """Return the dataclass field for `corpus=`. `spec_fields` are additional fields of `SettingSpec`."""
    return make_setting_field(None, "a table of human rounds", effective_default="the game's own", **spec_fields)


def make_noise_setting() -> Any:
    """Return the dataclass field for `noise=`."""
    return make_setting_field(0.0, "the probability that each word is replaced", bounds=(0, 1))


def resolve_settings[TaskSettings: BaseTaskSettings](
    game: Any, settings_class: type[TaskSettings], provided: Mapping[str, Any]
) -> tuple[TaskSettings, dict[str, Any]]:
    """Split `provided` into the task's settings and the game's keywords, and reject any that could have no effect.

    Args:
        game: anything that `load_game` takes.
        settings_class: declares the task's settings.
        provided: values by field name. A group such as `rsa` is one value.
    """
    task_name = settings_class.task_name
    task_specs = {spec.field_name: spec for spec in get_setting_specs(settings_class).values()}
    game_specs = _get_game_specs(game, provided)
    active_game_specs = {name: spec for name, spec in game_specs.items() if not spec.tasks or task_name in spec.tasks}
    for name in provided:
        if name in task_specs or name in active_game_specs:
            continue
        if name in game_specs:
            reject_unused_setting(name, f"on task={task_name}; it is for {', '.join(game_specs[name].tasks)}")
        raise make_unknown_name_error("setting", name, [*task_specs, *active_game_specs])

    task_values = {name: value for name, value in provided.items() if name in task_specs}
    settings = settings_class.from_game_defaults(get_game_kit(game), provided_keys=frozenset(provided), **task_values)
    for name in provided:
        matching_specs = [specs[name] for specs in (task_specs, active_game_specs) if name in specs]
        reasons = [spec.find_unused_reason(settings) for spec in matching_specs]
        if all(reasons):  # the task and the game may both declare it
            reject_unused_setting(matching_specs[0].key, str(reasons[0]))
    game_values = {name: value for name, value in provided.items() if name in active_game_specs}
    return settings, game_values


def load_configured_game(game: Any, settings: Any, game_values: Mapping[str, Any]) -> Any:
    """Load `game` with the `settings` and `game_values` from `resolve_settings`, and set its device for features."""
    from refgame.utils.devices import resolve_device  # imports PyTorch

    was_loaded = is_game_instance(game)
    if not was_loaded:
        game = load_game(game, settings.agent_specs, **game_values)
    elif "split" in game_values:
        game = game.on_part(game_values["split"])
    if not was_loaded or "device" in settings.provided_keys:
        game.device = resolve_device("cpu" if getattr(settings, "workers", 0) else settings.device)
    return game


def resolve_game_and_settings(game: Any, settings_class: type[BaseTaskSettings], **keywords: Any) -> tuple[Any, Any]:
    """Return the loaded game and the task's settings for the `keywords` of a Python call. None means not set."""
    provided = {name: value for name, value in keywords.items() if value is not None}
    settings, game_values = resolve_settings(game, settings_class, provided)
    return load_configured_game(game, settings, game_values), settings


def _get_game_specs(game: Any, provided: Mapping[str, Any]) -> dict[str, SettingSpec]:
    """Return the game's settings by name. A loaded game has only `split`, and that only if it holds candidates out."""
    if not is_game_instance(game):
        return get_game_settings(game)
    split_spec = get_setting_specs(CommonGameSettings)["split"]
    if "split" in provided and game.on_part(split_spec.parse_value(provided["split"])) is not game:
        return {"split": split_spec}
    return {}
