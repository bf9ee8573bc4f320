"""The arms of `task=compare` for a game whose agents train on fractions of a corpus of human games."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from refgame.agents import Speaker, load_speaker, pragmatic
from refgame.agents.base import Agent
from refgame.agents.llm.settings import get_language_model_role
from refgame.agents.loading import load_agent
from refgame.experiments.rl.validation import is_same_split
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.recipes import TrainingJob
from refgame.experiments.supervised.settings import TrainSettings
from refgame.experiments.supervised.train import (
    bind_recipe_settings,
    get_builtin_recipes,
    get_trained_agent_name,
    select_recipe,
)
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.games import Dice, Game, InputError, Rounds, load_corpus
from refgame.games.datasets.corpus import get_game_indices
from refgame.utils.checkpoint_store import CheckpointStore
from refgame.utils.imports import import_class

from .replicate import ArmGenerator, ExperimentArm, SeedReplicate
from .settings import CompareSettings

_OVERLAP_PROBE_ROUND_COUNT = 3000
# Trains the model of the given name on the dataset, with checkpoints in the store, and returns it.
ModelTrainer = Callable[[str, MessageDataset, CheckpointStore, SeedReplicate], Agent]
# Trains the models of the given names on the given fraction of the corpus's train games, and returns them.
_SubsetTrainer = Callable[[Sequence[str], float, SeedReplicate], list[Agent]]


def list_corpus_arm_generators(
    train_model: ModelTrainer, partner_names: Sequence[str], shares: Sequence[float]
) -> list[ArmGenerator]:
    """Return one generator for each fraction of the training data in `shares`, the smallest first.

    `train_model` trains `s0` and the listeners `partner_names`, which reward fine-tuning. The first of those is L0.
    """
    return _list_arm_generators(partial(_train_on_corpus_subset, train_model), partner_names, shares)


def _list_arm_generators(
    train_models: _SubsetTrainer, partner_names: Sequence[str], shares: Sequence[float]
) -> list[ArmGenerator]:
    return [
        partial(_train_arms, train_models, partner_names, fraction, fraction == max(shares))
        for fraction in sorted(set(shares))
    ]


def _train_arms(
    train_models: _SubsetTrainer,
    partner_names: Sequence[str],
    fraction: float,
    is_largest_fraction: bool,
    replicate: SeedReplicate,
) -> Iterator[ExperimentArm]:
    """Yield the arms that train on `fraction` of the corpus.

    The vocabulary, the reference speaker of the KL penalty, the partners and the validator all use only that subset.
    """
    game = replicate.game
    with use_torch_seed(replicate.seed):
        s0, *partners = train_models(["s0", *partner_names], fraction, replicate)
    l0 = partners[0]
    proposer = load_speaker(s0, game)
    agents = {
        "speaker": s0,
        "partners": partners,
        "validator": pragmatic(s0, 1, proposer, game.max_words),
        "lr": replicate.settings.finetune_lr,
    }
    yield "supervised", fraction, s0, l0
    yield "supervised + S1", fraction, pragmatic(l0, 1, proposer, game.max_words), l0
    yield "fine-tuned", fraction, replicate.finetune_speaker(f"tuned-{fraction:g}", **agents), l0
    if is_largest_fraction:
        # The "no tie" ablation has neither a KL penalty nor a word cost.
        unregularized_speaker = replicate.finetune_speaker("no-tie", kl=0.0, word_cost=0.0, **agents)
        yield "fine-tuned, no tie", fraction, unregularized_speaker, l0


def _train_on_corpus_subset(
    train_model: ModelTrainer, names: Sequence[str], fraction: float, replicate: SeedReplicate
) -> list[Agent]:
    """Return the models `names`, which `train_model` trains on `fraction` of the game's own corpus."""
    rounds = subsample_games(load_corpus(replicate.game)["train"], fraction, replicate.seed)
    dataset = MessageDataset.from_rounds(replicate.game, rounds, replicate.device)
    return [
        train_model(name, dataset, replicate.checkpoint_store.with_prefix(f"{name}-{fraction:g}"), replicate)
        for name in names
    ]


def list_recipe_arm_generators(game: Game, settings: CompareSettings) -> list[ArmGenerator]:
    """Return generators whose models are those of `task=train`, with `settings.model` in place of `s0` or `l0`."""
    _reject_test_candidates(game, load_corpus(game, settings.corpus)["train"])
    if get_language_model_role(settings.model or "") == "listener" and settings.episodes is None:
        raise InputError(f"model={settings.model} would be the partner in every fine-tuning: set episodes=")
    recipes = get_builtin_recipes(game)
    partner_names = game.kit.partners if set(game.kit.partners) <= recipes.keys() else ["l0"]
    models_by_name = {name: name for name in ["s0", *partner_names]}
    if settings.model:
        replaced_name = "s0" if _get_model_role(settings.model) == "speaker" else partner_names[0]
        models_by_name[replaced_name] = settings.model

    def train_models(names: Sequence[str], fraction: float, replicate: SeedReplicate) -> list[Agent]:
        return [_train_with_recipe(models_by_name[name], name, fraction, replicate) for name in names]

    return _list_arm_generators(train_models, partner_names, settings.shares)


def _reject_test_candidates(game: Game, train_rounds: Rounds) -> None:
    """Raise `InputError` if `game` holds candidates out for testing, and one is a target of `train_rounds`."""
    test_game = game.on_part("test")
    if is_same_split(test_game, game.on_part("train")):
        return
    test_rounds = test_game.deal(Dice.for_episodes(0, range(_OVERLAP_PROBE_ROUND_COUNT)))
    test_names = {name for names in test_game.names(test_rounds.context) for name in names}
    target_names = {names[0] for names in game.names(train_rounds.get_target_first_context())}
    if shared_names := test_names & target_names:
        raise InputError(
            f"the arms are tested on the game's test split, but {len(shared_names):,} of its candidates, such as "
            f"{min(shared_names)}, are targets in the corpus's train split: remove those rounds"
        )


def _get_model_role(model: str) -> str:
    """Return the role of `model`, which is a Hugging Face model or the import path of a class."""
    if role := get_language_model_role(model):
        return role
    if "." not in model:
        raise InputError(f"model={model} must be hf:MODEL, or the import path of a Speaker or a Listener")
    return "speaker" if issubclass(import_class(model), Speaker) else "listener"


def _train_with_recipe(model: str, name: str, fraction: float, replicate: SeedReplicate) -> Agent:
    """Train `model` for `name` as `task=train` does, on `fraction` of the train games, and return the saved agent."""
    game = replicate.game
    directory_name = f"{name}-{fraction:g}"
    job = TrainingJob(
        game,
        replicate.output_directory / directory_name,
        replicate.checkpoint_store.with_prefix(directory_name),
        replicate.device,
        origin={"command": replicate.run_settings.get("command"), "seed": replicate.seed},
        select_train_rounds=partial(subsample_games, fraction=fraction, seed=replicate.seed),
    )
    settings = replicate.settings
    # No epoch is selected, because the judges train on dev.
    train_settings = TrainSettings(model=model, corpus=settings.corpus, keep="last")
    if model == settings.model:
        train_settings = replace(
            train_settings, epochs=settings.train_epochs, lr=settings.train_lr, batch_size=settings.train_batch_size
        )
    recipe = bind_recipe_settings(select_recipe(model, get_builtin_recipes(game)), game, train_settings)
    with use_torch_seed(replicate.seed):
        job.checkpoint_store.load_or_compute("results", partial(recipe, job))
    role = "speaker" if name == "s0" else "listener"
    return load_agent(get_trained_agent_name(model, job.output_directory), role, game)


def subsample_games(rounds: Rounds, fraction: float, seed: int) -> Rounds:
    """Return all `rounds` of a random `fraction` of the games. For one `seed`, the subsets are nested.

    A round without a game id counts as a game.
    """
    game_indices = get_game_indices(rounds)
    if game_indices is None:
        game_indices = np.arange(len(rounds))
    shuffled_indices = np.unique(game_indices).tolist()
    random.Random(seed).shuffle(shuffled_indices)
    selected_indices = shuffled_indices[: max(1, round(fraction * len(shuffled_indices)))]
    keep_mask = np.isin(game_indices, selected_indices)
    return rounds[torch.from_numpy(np.flatnonzero(keep_mask))]
