"""Only `experiments/ray_internals.py` uses Ray's private names, and Ray still defines those that it uses."""

import ast
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import PACKAGE_NAMES, REPOSITORY_ROOT

INTERNALS_PATH = REPOSITORY_ROOT / "experiments" / "ray_internals.py"
# The modules of Ray whose classes refgame subclasses, or whose private functions it calls.
RAY_MODULE_PATHS = [
    "rllib/algorithms/algorithm.py",
    "rllib/algorithms/algorithm_config.py",
    "rllib/core/learner/learner.py",
    "rllib/core/learner/learner_group.py",
    "rllib/core/learner/torch/torch_learner.py",
    "rllib/core/rl_module/rl_module.py",
    "rllib/env/env_runner.py",
    "rllib/env/env_runner_group.py",
    "train/torch/config.py",
    "tune/registry.py",
    "tune/trainable/trainable.py",
]
# RLlib documents these as the methods that a custom `RLModule` overrides.
DOCUMENTED_HOOKS = {"_forward", "_forward_exploration", "_forward_inference", "_forward_train"}


@pytest.fixture(scope="module")
def ray_private_names():
    """The words in `RAY_MODULE_PATHS` that start with one underscore, read without importing Ray."""
    ray_directory = Path(find_spec("ray").origin).parent
    source = "".join((ray_directory / path).read_text(encoding="utf-8") for path in RAY_MODULE_PATHS)
    return set(re.findall(r"\b_[a-z]\w+", source)) - DOCUMENTED_HOOKS


def find_private_names(source):
    """Return the attributes, functions, imported names and strings in `source` that start with one underscore."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(attr=name) | ast.FunctionDef(name=name) | ast.Constant(value=str(name)):
                names.add(name)
            case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                names.update(name.split("."))
    return {name for name in names if re.fullmatch(r"_[a-z]\w+", name)}


def test_only_one_module_uses_private_names_of_ray(ray_private_names):
    names_by_path = {}
    for package in PACKAGE_NAMES:
        for path in (REPOSITORY_ROOT / package).rglob("*.py"):
            source = path.read_text(encoding="utf-8")
            imports_ray = re.search(r"^\s*(from|import) ray\b", source, re.MULTILINE)
            if imports_ray and (names := find_private_names(source) & ray_private_names):
                names_by_path[path] = names
    assert names_by_path.pop(INTERNALS_PATH)
    assert names_by_path == {}


def test_ray_still_has_the_private_names(ray_private_names):
    used_names = find_private_names(INTERNALS_PATH.read_text(encoding="utf-8"))
    assert used_names - ray_private_names == {"_temporary_log_directory"}  # refgame's attribute
