"""The source keeps to its layers, and only a game's own directories refer to that game."""

import ast
import pkgutil
import re

import pytest
from helpers import PACKAGE_NAMES, REPOSITORY_ROOT

from refgame.agents.registry import GameAgents, iter_networks
from refgame.experiments.registry import GameBaselines
from refgame.games.registry import GAMES


def list_files(pattern):
    """Return the paths, relative to the repository, of the source files whose names match `pattern`."""
    paths = [path for package in PACKAGE_NAMES for path in (REPOSITORY_ROOT / package).rglob(pattern)]
    return sorted(path.relative_to(REPOSITORY_ROOT) for path in paths)


SOURCE_PATHS = list_files("*.py") + list_files("*.pyi")


def read_source(path):
    return (REPOSITORY_ROOT / path).read_text(encoding="utf-8")


def iter_imports(path):
    """Yield each name that `path` imports, as a list such as `["refgame", "games", "Dice"]`, deferred imports too."""
    for node in ast.walk(ast.parse(read_source(path))):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name.split(".")
        elif isinstance(node, ast.ImportFrom):
            package = ["refgame", *path.parts[: -node.level]] if node.level else []
            module = node.module.split(".") if node.module else []
            for alias in node.names:
                yield [*package, *module, alias.name]


def list_module_strings(path):
    """Return the string literals of `path` that name one of refgame's modules."""
    pattern = re.compile(rf"refgame\.({'|'.join(PACKAGE_NAMES)})\b[\w.]*(:\w+)?")
    constants = [node.value for node in ast.walk(ast.parse(read_source(path))) if isinstance(node, ast.Constant)]
    return [value for value in constants if isinstance(value, str) and pattern.fullmatch(value)]


def is_game_specific(path):
    return not GAMES.keys().isdisjoint(path.parts)


def test_packages_import_only_from_earlier_packages():
    assert len(SOURCE_PATHS) > 100
    for path in SOURCE_PATHS:
        allowed_packages = PACKAGE_NAMES[: PACKAGE_NAMES.index(path.parts[0]) + 1]
        imported_packages = {name[1] for name in iter_imports(path) if name[0] == "refgame"}
        assert imported_packages <= set(allowed_packages), path


@pytest.mark.slow
def test_the_only_module_strings_are_two_entry_points_per_game():
    actual = {path.as_posix(): strings for path in SOURCE_PATHS if (strings := list_module_strings(path))}
    expected = {
        f"games/{name}/config.py": [kit.agents_entry_point, kit.baselines_entry_point] for name, kit in GAMES.items()
    }
    assert actual == expected


def test_only_the_registries_and_the_loader_of_user_code_import_by_string():
    dynamic_import = re.compile(r"\b(import_module|resolve_name|__import__)\(")
    actual = {path.as_posix() for path in SOURCE_PATHS if dynamic_import.search(read_source(path))}
    assert actual == {"agents/registry.py", "experiments/registry.py", "utils/imports.py"}


@pytest.mark.parametrize("name", GAMES)
def test_entry_points_resolve_to_the_games_own_directories(name):
    kit = GAMES[name]
    assert kit.agents_entry_point.startswith(f"refgame.agents.{name}.")
    assert kit.baselines_entry_point.startswith(f"refgame.baselines.{name}.")
    assert isinstance(pkgutil.resolve_name(kit.agents_entry_point), GameAgents)
    assert issubclass(pkgutil.resolve_name(kit.baselines_entry_point), GameBaselines)


def test_every_registered_network_has_a_unique_architecture_name():
    names = [network.architecture for network in iter_networks()]
    assert None not in names
    assert len(set(names)) == len(names)


def test_generic_code_does_not_depend_on_a_specific_game():
    game_reference = re.compile(
        rf"""["']({"|".join(GAMES)})["'/]|\b(Color|Image|Object|Picture|Tangram)Game\b|game(\.name)? [=!]="""
    )
    for path in list_files("*.py") + list_files("*.html"):
        if is_game_specific(path) or path.as_posix() == "games/registry.py":
            continue
        code = re.sub(r'""".*?"""', "", read_source(path), flags=re.DOTALL)
        assert not game_reference.search(code), path
        if path.suffix == ".py":
            imported_games = {package for name in iter_imports(path) for package in name[2:-1] if name[1] != "utils"}
            assert GAMES.keys().isdisjoint(imported_games), path
