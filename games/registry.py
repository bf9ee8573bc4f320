"""The registry of built-in games, and the loading of a game from a name, an import path, a class or an instance."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refgame.utils.config import SettingSpec, get_setting_specs
from refgame.utils.credentials import hash_credentials
from refgame.utils.errors import InputError, annotate_user_exception, make_unknown_name_error
from refgame.utils.imports import get_signature, import_class

from .colors.config import COLORS
from .grids.config import GRIDS
from .images.config import IMAGES
from .kit import DEFAULT_MAX_WORDS, Kit, make_max_words_field, make_split_field
from .objects.config import OBJECTS
from .pictures.config import PICTURES
from .tangrams.config import TANGRAMS

if TYPE_CHECKING:
    from .base import Game

GAMES: dict[str, Kit] = {
    "colors": COLORS,
    "grids": GRIDS,
    "images": IMAGES,
    "objects": OBJECTS,
    "pictures": PICTURES,
    "tangrams": TANGRAMS,
}
DEFAULT_GAME = "colors"
_TASK_SETTING_KEYS = ("seed", "episodes")  # belong to the task, even if a game's constructor has such parameters


@dataclass
class CommonGameSettings:
    """The settings that a game has even if its class does not declare them."""

    max_words: int | None = make_max_words_field(DEFAULT_MAX_WORDS)
    split: str | None = make_split_field(None, "candidates, if the class has on_part")


def get_game_kit(game: Any) -> Kit:
    """Return the kit of `game`, which is anything that `load_game` takes, without importing a registered class."""
    if not _is_registered_name(game):
        return getattr(_resolve_game(game), "kit", Kit())
    if game.lower() not in GAMES:
        raise make_unknown_name_error("game", game, GAMES, f"choose from {', '.join(GAMES)}, or write my.module.Class")
    return GAMES[game.lower()]


def _is_registered_name(game: Any) -> bool:
    """Return whether `game` must be a key of `GAMES`: a string that is not an import path."""
    return isinstance(game, str) and "." not in game


def _resolve_game(game: Any) -> Any:
    """Return the class that the name or import path `game` refers to. A class or an object is returned unchanged."""
    if _is_registered_name(game):
        get_game_class = get_game_kit(game).get_game_class
        assert get_game_class is not None
        return get_game_class()
    return import_class(game) if isinstance(game, str) else game


def is_game_instance(game: Any) -> bool:
    """Return whether `game` is a `Game` instance, without importing that class and hence PyTorch."""
    return hasattr(game, "word_limit")


def get_game_settings(game: Any) -> dict[str, SettingSpec]:
    """Return the specs of the settings that `load_game` accepts for `game`, by key."""
    if is_game_instance(game):
        return {}
    kit = get_game_kit(game)
    if _is_registered_name(game) and kit.settings:
        return get_setting_specs(kit.settings)
    game_definition = _resolve_game(game)
    common_specs = {
        key: spec
        for key, spec in get_setting_specs(CommonGameSettings).items()
        if key != "split" or hasattr(game_definition, "on_part")
    }
    constructor_specs = {
        key: spec for key, spec in _get_constructor_specs(game_definition).items() if key not in _TASK_SETTING_KEYS
    }
    return common_specs | constructor_specs


def load_game(game: Any, agents: Sequence[Any] = (), **settings: Any) -> Game:
    """Return `game` as a `Game` instance, constructed with `settings`.

    Args:
        game: a name such as `colors`, the import path of a class with `deal(rng)`, such a class, or an instance of it.
        agents: the names of the agents that will play. If one was trained on a user's photos, the game uses those.
        settings: `max_words`, and the arguments of the game's class, such as `context_size`.

    >>> load_game("objects", attributes=[2, 2]).context_size
    3
    """
    from .base import Game

    if isinstance(game, Game):
        if settings:
            raise InputError(f"{min(settings)} cannot be set on a game that is already loaded")
        return game
    kit = get_game_kit(game)
    game_definition = _resolve_game(game)
    is_game_subclass = isinstance(game_definition, type) and issubclass(game_definition, Game)
    if is_game_subclass:
        agent_directories = _get_agent_directories(agents)
        settings = game_definition.provenance_class.load_settings_from_agents(agent_directories) | settings
    specs = get_game_settings(game)
    settings = {key: specs[key].parse_value(value) if key in specs else value for key, value in settings.items()}
    if is_game_subclass:
        return _load_game_subclass(game_definition, settings)
    return _load_adapted_game(game_definition, kit, specs, settings)


def strip_agent_wrappers(agent_name: str) -> str:
    """Return `agent_name` without its wrapper prefixes, such as `adaptive@` and `s1@`.

    >>> strip_agent_wrappers("adaptive@s1@runs/me@home")
    'runs/me@home'
    """
    return re.sub(r"(?i)^((adaptive|[sl]\d+)@)+", "", agent_name.strip())


def _get_agent_directories(agents: Sequence[Any]) -> list[Path]:
    """Return the path that each name in `agents` would refer to if it were a saved agent. Agent objects are skipped."""
    return [Path(strip_agent_wrappers(str(agent))).expanduser() for agent in agents if isinstance(agent, str | Path)]


def _load_game_subclass(game_class: type[Game], settings: dict[str, Any]) -> Game:
    """Construct `game_class` with `settings`. If its constructor has no `split`, pop that and apply `on_part`."""
    split = None if "split" in _get_constructor_specs(game_class) else settings.pop("split", None)
    game = _create_game_instance(game_class, settings)
    return game.on_part(split) if split else game


def _load_adapted_game(game_definition: Any, kit: Kit, specs: dict[str, SettingSpec], settings: dict[str, Any]) -> Game:
    """Wrap `game_definition`, a plain class or instance, in a `GameAdapter`. `specs` describe its `settings`."""
    from .adapter import GameAdapter

    # The adapter implements `max_words` and `split`, unless the constructor accepts them.
    common_specs = get_setting_specs(CommonGameSettings)
    constructor_arguments = {
        key: value
        for key, value in settings.items()
        if key not in common_specs or key in _get_constructor_specs(game_definition)
    }
    if constructor_arguments and not isinstance(game_definition, type):
        raise InputError(f"{min(constructor_arguments)} cannot be set on a game instance: pass its class instead")
    declared_specs = get_setting_specs(kit.settings or CommonGameSettings)
    origin_settings = {key: repr(value) for key, value in constructor_arguments.items() if key not in declared_specs}
    default_max_words = specs["max_words"].effective_default or DEFAULT_MAX_WORDS
    game_factory = partial(_create_game_instance, game_definition, constructor_arguments)
    game = GameAdapter(
        game_factory, kit, settings.get("max_words"), default_max_words, hash_credentials(origin_settings)
    )
    if settings.get("split") and "split" not in constructor_arguments:
        return game.on_part(settings["split"])
    return game


def _get_constructor_specs(game_definition: Any) -> dict[str, SettingSpec]:
    """Return a spec for each constructor parameter of `game_definition` if it is a class, and none for an instance."""
    return get_setting_specs(game_definition) if isinstance(game_definition, type) else {}


def _create_game_instance(game_definition: Any, arguments: dict[str, Any]) -> Any:
    """Construct the class `game_definition` with `arguments`. An instance is returned unchanged."""
    if not isinstance(game_definition, type):
        return game_definition
    try:
        get_signature(game_definition).bind(**arguments)
    except TypeError as error:
        raise InputError(f"{game_definition.__name__} could not be built: {error}") from None
    with annotate_user_exception(game_definition.__name__):
        return game_definition(**arguments)
