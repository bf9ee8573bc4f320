"""The entry point of `task=train`: select a recipe by model name, and run it in a run directory."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, cast

from refgame.agents.llm.settings import get_language_model_role
from refgame.experiments.fingerprints import compute_training_fingerprint
from refgame.experiments.registry import load_game_baselines
from refgame.experiments.result_types import TrainingResults
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.task_call import TaskCall
from refgame.games import Game
from refgame.games.registry import strip_agent_wrappers
from refgame.utils.config import bind_settings, get_setting_specs
from refgame.utils.devices import resolve_device
from refgame.utils.errors import require_choice
from refgame.utils.imports import get_signature

from .recipes import TrainingJob, train_feature_agent, train_language_model, train_user_network
from .settings import MODEL_SPECIFIC_SETTINGS, TrainingOverrides, TrainSettings
from .trainer import use_torch_seed


def train(game: Any, folder: RunFolder | Path | str, **settings: Any) -> TrainingResults:
    """Train a model on a corpus of human rounds, and return its metrics on the dev split.

    Args:
        game: a game, or anything that `load_game` accepts.
        folder: a path or a `RunFolder`, as for `play`, in which the model is saved.
        settings: the settings of `task=train`, such as `model`, `corpus` and `epochs`.

    >>> results = train("colors", "runs/l0", model="l0")  # doctest: +SKIP
    """
    call = TaskCall(game, TrainSettings, **settings)
    return call.run_task(partial(run_training, call.game, call.settings), folder)


def run_training(game: Game, settings: TrainSettings, run_folder: RunFolder) -> TrainingResults:
    """Run the recipe of `settings.model` and return its results, or the saved results if `run_folder` is finished."""
    recipes = get_builtin_recipes(game) | dict(game.kit.models)
    recipe = bind_recipe_settings(select_recipe(settings.model, recipes), game, settings)

    if saved_results := run_folder.begin("train", compute_training_fingerprint(game, settings)):
        return saved_results

    prefers_cpu = "train" in game.kit.on_cpu and settings.model in recipes and not settings.photos
    device = resolve_device(settings.device, prefers_cpu)
    origin = {"command": run_folder.settings.get("command"), "seed": settings.seed}
    job = TrainingJob(game, run_folder.path, run_folder.logbook, device, origin)
    with use_torch_seed(settings.seed):
        results = cast(TrainingResults, {"model": settings.model, **recipe(job)})
    if job.notes:
        results["notes"] = [*results.get("notes", []), *job.notes]
    return results


def get_builtin_recipes(game: Game) -> dict[str, Callable]:
    """Return the recipes by model name. Those of `game` take precedence over the generic ones."""
    return {
        "l0": partial(train_feature_agent, "listener"),
        "s0": partial(train_feature_agent, "speaker"),
        **load_game_baselines(game.kit).get_recipes(),
    }


def select_recipe(model: str, recipes: Mapping[str, Callable]) -> Callable:
    """Return the recipe for `model`: a key of `recipes`, a Hugging Face model, or the import path of a class."""
    if role := get_language_model_role(model):
        return partial(train_language_model, strip_agent_wrappers(model), role)
    if "." not in model:
        require_choice("model", model, recipes)
    return recipes.get(model, partial(train_user_network, model))


def get_trained_agent_name(model: str, directory: Path) -> str:
    """Return the name that loads the agent of `model` in `directory`. That of a user's class has its import path."""
    is_user_class = "." in model and not get_language_model_role(model)
    return f"{model}:{directory}" if is_user_class else str(directory)


def bind_recipe_settings(recipe: Callable, game: Game, settings: TrainSettings) -> Callable:
    """Bind the model-specific settings to `recipe`, except those that `game` itself reads in every task."""
    game_setting_specs = get_setting_specs(game.kit.settings) if game.kit.settings else {}
    excluded_names = {name for name, spec in game_setting_specs.items() if not spec.tasks}
    if "overrides" in get_signature(recipe).parameters:
        overrides = {field.name: getattr(settings, field.name) for field in fields(TrainingOverrides)}
        recipe = partial(recipe, overrides=TrainingOverrides(**overrides))
        excluded_names.update(overrides)
    setting_names = [name for name in MODEL_SPECIFIC_SETTINGS if name not in excluded_names]
    return bind_settings(recipe, settings, setting_names, f"model={settings.model} of game={game.name}")
