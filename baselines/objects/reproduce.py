"""Comparisons of exact RSA with human data, and replications of three findings on emergent languages over seeds."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import torch

from refgame.agents.registry import load_game_agents
from refgame.experiments.cluster import start_ray
from refgame.experiments.evaluation.play import play
from refgame.experiments.metrics.intervals import summarize_seeds
from refgame.experiments.ray_pool import run_jobs_parallel
from refgame.experiments.result_types import PairResults, SeedSummary
from refgame.experiments.rl.finetune_setup import build_finetune_setup
from refgame.experiments.rl.settings import FinetuneSettings
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.settings import resolve_game_and_settings
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.games import Game
from refgame.utils.checkpoint_store import CheckpointStore
from refgame.utils.downloads import MissingDataError

from .exact_rsa import compute_listener_correlations, fit_speaker_alpha
from .metrics import compute_full_language_metrics, compute_held_out_success

Metrics = dict[str, Any]  # each value is a number, or None if it is undefined

# Settings of `task=finetune`. The length and replacement experiments use no regularizer that favours compositionality.
_UNREGULARIZED_SETTINGS = {"algorithm": "reinforce", "weight_decay": 0.0, "variety": 0.0, "contexts": 128, "samples": 8}
_LENGTH_SETTINGS = _UNREGULARIZED_SETTINGS | {"vocab_size": 40, "episodes": 300_000, "lr": 0.1, "entropy": 0.3}
_LAZY_IMPATIENT_SETTINGS = {"word_cost": 0.5, "word_cost_power": 5, "impatient": True}  # Rita et al. (2020)
_SMALL_COST_SETTINGS = _LAZY_IMPATIENT_SETTINGS | {"word_cost": 0.15}
_RECURRENT_SETTINGS = {"network": "recurrent", "lr": 0.01}
_RECURRENT_LENGTH_SETTINGS = _RECURRENT_SETTINGS | {"samples": 4, "episodes": 200_000}
_GUMBEL_SETTINGS = {
    "algorithm": "gumbel",
    "entropy": 0.0,
    "samples": 1,
    "contexts": 1024,
    "minibatches": 4,
    "episodes": 50_000,
}
_REPLACEMENT_SETTINGS = _UNREGULARIZED_SETTINGS | {
    "vocab_size": 8,
    "reward": "expected",
    "episodes": 360_000,
    "lr": 0.1,
    "entropy": 0.05,
}
_NEW_LISTENER_SETTINGS = {
    "algorithm": "reinforce",
    "reward": "expected",
    "contexts": 16,
    "samples": 2,
    "episodes": 320,
}
# Added to the trial's seed, so that the new listener's initial weights differ from the first listener's.
_NEW_LISTENER_SEED_OFFSET = 1_000_003


@dataclass(frozen=True)
class Trial:
    """One seed of one arm. `split` is the split on which generalization is evaluated."""

    game_settings: dict[str, Any]
    seed: int
    device: torch.device
    split: str

    def train_agents(self, **overrides: Any) -> tuple[Any, dict[str, Any]]:
        """Train with the `task=finetune` settings `overrides`, and return the game and the learners by role.

        The learners have their final weights: no checkpoint is selected.
        """
        from refgame.experiments import SuccessConfig

        game, settings = resolve_game_and_settings(
            "objects", FinetuneSettings, seed=self.seed, **self.game_settings, **overrides
        )
        start_ray()
        with warnings.catch_warnings(action="ignore"):  # RLlib warns about its own deprecated API
            setup = build_finetune_setup(game, settings)
            algorithm = SuccessConfig.from_finetune_setup(setup, self.device).build_algo()
            while algorithm.contexts_played * settings.samples < settings.episodes:
                algorithm.train()
        agents = algorithm.agents
        algorithm.stop()
        return game, agents

    def evaluate_pair(self, game: Game, speaker: Any, listener: Any) -> PairResults:
        """Return the results of `play` for `speaker` and `listener`, with this trial's seed and device."""
        return play(game, speaker, listener, seed=self.seed, device=self.device)


def measure_generalization(trial: Trial, **arm_settings: Any) -> Metrics:
    """Train a pair from scratch, and return its held-out success and disentanglement (Auersperger & Pecina 2022)."""
    settings = {"episodes": 120_000} | arm_settings
    game, agents = trial.train_agents(pretrained=False, algorithm="gumbel", vocab_size=100, **settings)
    held_out_success = compute_held_out_success(game, agents["speaker"], agents["listener"], trial.split)
    return {"held_out_success": held_out_success} | compute_full_language_metrics(game, agents["speaker"])


def measure_length_correlation(trial: Trial, **arm_settings: Any) -> Metrics:
    """Train a pair from scratch, and return how message length correlates with frequency (Chaabouni et al. 2019)."""
    game, agents = trial.train_agents(pretrained=False, **(_LENGTH_SETTINGS | arm_settings))
    language_metrics = compute_full_language_metrics(game, agents["speaker"])
    return {
        "length_against_frequency": language_metrics["length_against_frequency"],
        "words": trial.evaluate_pair(game, **agents)["words"],
        "objects_named": compute_held_out_success(game, agents["speaker"], agents["listener"], "train"),
    }


def measure_ease_of_teaching(trial: Trial, **arm_settings: Any) -> Metrics:
    """Train a pair from scratch, and return its topographic similarity and ease of teaching (Li & Bowling 2019).

    Ease of teaching, `pupils_success`, is the success of a new listener after brief training with the frozen speaker.
    """
    settings: dict[str, Any] = _REPLACEMENT_SETTINGS | arm_settings
    game, agents = trial.train_agents(pretrained=False, **settings)
    pair_results = trial.evaluate_pair(game, **agents)
    speaker = agents["speaker"]
    make_agents = load_game_agents(game.kit).untrained_agents_by_network[settings.get("network", "linear")]
    with use_torch_seed(trial.seed + _NEW_LISTENER_SEED_OFFSET):
        _, new_listener = make_agents(game, speaker.config["words"])
    new_listener_settings = _NEW_LISTENER_SETTINGS | {"lr": settings["lr"]}
    _, new_agents = trial.train_agents(
        learn="listener", speaker=speaker, listener=new_listener, **new_listener_settings
    )
    return {
        "topographic_similarity": pair_results["language"]["topographic_similarity"],
        "pupils_success": trial.evaluate_pair(game, speaker, new_agents["listener"])["success"],
        "success": pair_results["success"],
    }


@dataclass(frozen=True)
class ReplicationSpec:
    """The experiment that replicates one finding. `run_trial` is called with a `Trial` and one arm's settings."""

    run_trial: Callable[..., Metrics]
    game_settings: dict[str, Any]
    seed_count: int
    settings_by_arm: dict[str, dict[str, Any]]


REPLICATION_SPECS = {
    "generalisation": ReplicationSpec(
        run_trial=measure_generalization,
        game_settings={"attributes": [100, 100], "max_words": 3},
        seed_count=3,
        settings_by_arm={"no decay or variety": {"weight_decay": 0.0, "variety": 0.0}, "decay and variety": {}},
    ),
    "length_against_frequency": ReplicationSpec(
        run_trial=measure_length_correlation,
        game_settings={"attributes": [100], "zipf": 1.0, "max_words": 8},
        seed_count=3,
        settings_by_arm={
            "reinforce": {},
            "reinforce, growing cost, impatient": _LAZY_IMPATIENT_SETTINGS,
            "reinforce, smaller growing cost, impatient": _SMALL_COST_SETTINGS,
            "gumbel": _GUMBEL_SETTINGS,
            "gumbel, growing cost, impatient": _GUMBEL_SETTINGS | _LAZY_IMPATIENT_SETTINGS,
            "recurrent": _RECURRENT_LENGTH_SETTINGS,
            "recurrent, smaller growing cost, impatient": _RECURRENT_LENGTH_SETTINGS | _SMALL_COST_SETTINGS,
        },
    ),
    "replacing_listeners": ReplicationSpec(
        run_trial=measure_ease_of_teaching,
        game_settings={"attributes": [8, 4], "context_size": 5, "max_words": 2},
        seed_count=5,
        settings_by_arm={"one listener": {}, "replaced": {"replace_every": 30_000}},
    ),
    "replacing_recurrent_listeners": ReplicationSpec(
        run_trial=measure_ease_of_teaching,
        game_settings={"attributes": [8, 4], "context_size": 5, "max_words": 2},
        seed_count=5,
        settings_by_arm={
            "one listener": _RECURRENT_SETTINGS,
            "replaced": _RECURRENT_SETTINGS | {"replace_every": 30_000},
        },
    ),
}


def reproduce_object_tables(
    game: Game, run_folder: RunFolder, seed: int, device: torch.device, split: str | None
) -> dict[str, Any]:
    """Return the exact-RSA results, and finding -> arm -> metric -> its mean and interval over seeds from `seed`.

    `game` serves only exact RSA, since each finding has its own game settings. `split` (None for test) has the held-out
    objects. A finding with two arms also gets their `difference`, paired by seed.
    """
    split = split or "test"
    results: dict[str, Any] = {"split": split, "qing_franke": fit_speaker_alpha(game)}
    try:
        results["pragmods"] = compute_listener_correlations(game)
    except MissingDataError as error:
        results["notes"] = [f"Frank et al.'s listeners are left out: {error}."]

    metrics_by_trial = _run_trials(run_folder, seed, device, split)
    for finding, spec in REPLICATION_SPECS.items():
        seeds = range(seed, seed + spec.seed_count)
        runs_by_arm = {
            arm: [metrics_by_trial[finding, arm, trial_seed] for trial_seed in seeds] for arm in spec.settings_by_arm
        }
        if len(runs_by_arm) == 2:
            runs_by_arm["difference"] = list(map(_compute_difference, *runs_by_arm.values(), strict=True))
        results[finding] = {arm: _summarize_runs(runs) for arm, runs in runs_by_arm.items()}
    return results


def _run_trials(
    run_folder: RunFolder, first_seed: int, device: torch.device, split: str
) -> dict[tuple[str, str, int], Metrics]:
    """Run every trial that `run_folder` has no checkpoint of, and return all metrics by (finding, arm, seed)."""
    checkpoint_store = CheckpointStore(run_folder.logbook.directory)  # with no metrics callback to send to workers
    jobs: dict[tuple[str, str, int], Callable[[], Metrics]] = {}
    for finding, spec in REPLICATION_SPECS.items():
        seeds = range(first_seed, first_seed + spec.seed_count)
        for seed, (arm, arm_settings) in product(seeds, spec.settings_by_arm.items()):
            trial = Trial(spec.game_settings, seed, device, split)
            run_trial = partial(spec.run_trial, trial, **arm_settings)
            jobs[finding, arm, seed] = partial(checkpoint_store.load_or_compute, f"{finding} {arm} {seed}", run_trial)
    job_results = run_jobs_parallel("training pairs", list(jobs.values()), device.type == "cpu")
    return dict(zip(jobs, job_results, strict=True))


def _compute_difference(baseline: Metrics, treatment: Metrics) -> Metrics:
    """Return `treatment` minus `baseline` for each metric, or None where either is None."""
    return {
        name: None if value is None or baseline[name] is None else value - baseline[name]
        for name, value in treatment.items()
    }


def _summarize_runs(runs: list[Metrics]) -> dict[str, SeedSummary | None]:
    """Return the mean and interval of each metric over `runs`, or None if it is undefined in any run.

    For example, the length correlation is undefined if all messages have the same length.
    """
    summaries = {}
    for name in runs[0]:
        values = [run[name] for run in runs]
        summaries[name] = None if None in values else summarize_seeds(values)
    return summaries
