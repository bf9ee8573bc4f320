"""Tables 2 and 3 of Lazaridou et al. (2016), and referential success, over five folds of the concepts."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from refgame.agents import PragmaticSpeaker
from refgame.agents.images.attributes import AttributeSpeaker
from refgame.experiments.evaluation.play import crossplay
from refgame.experiments.ray_pool import run_jobs_parallel
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.games import ImageGame
from refgame.games.images.album import FOLD_COUNT
from refgame.games.images.visa import Concept, build_attribute_matrix, load_visa
from refgame.utils.checkpoint_store import CheckpointStore

from .data import AttributeDataset
from .models import RandomBaseline, compute_f1_scores
from .pilot import run_pilot
from .training import TRAINERS, train_without_attribute_layer

# task -> model -> (precision, recall, F1) on the paper's data: 462 concepts, about 100 ImageNet photos each, VGG-19.
PUBLISHED_RESULTS = {
    "discriminative": {
        "dan": (0.66, 0.49, 0.56),
        "classifier": (0.64, 0.48, 0.55),
        "no_attribute_layer": (0.63, 0.33, 0.43),
        "random": (0.16, 0.16, 0.16),
    },
    "attribute": {"dan": (0.58, 0.64, 0.61), "classifier": (0.56, 0.60, 0.58), "random": (0.13, 0.12, 0.12)},
}

MetricRecord = tuple[str, str, float]  # (metric name, model or speaker name, value)


def reproduce_paper(
    game: ImageGame,
    run_folder: RunFolder,
    seed: int,
    device: torch.device,
    split: str | None,
    regions: str | None,
    photos: str | None,
) -> dict[str, Any]:
    """Return the pilot study of section 6 if there is a table of `regions` of `photos`, and otherwise the tables."""
    if regions:
        return run_pilot(game, run_folder, seed, regions, photos)
    return reproduce_image_tables(game, run_folder, seed, device, split)


def reproduce_image_tables(
    game: ImageGame, run_folder: RunFolder, seed: int, device: torch.device, split: str | None, folds: int = FOLD_COUNT
) -> dict[str, Any]:
    """Train every model on each of the first `folds` folds, and evaluate it on `split` (None for test).

    The results map each metric to each model's mean over the folds. `spread` holds the standard deviations.
    """
    split = split or "test"
    visa = load_visa(game.data)
    fold_games = [
        ImageGame(game.context_size, game.word_limit, game.data, split, game.album, fold) for fold in range(folds)
    ]
    model_names = [*TRAINERS, "no_attribute_layer", "random"]  # the slowest to train come first
    jobs = []
    for model_name, fold_game in product(model_names, fold_games):
        checkpoint_store = run_folder.logbook.with_prefix(f"fold{fold_game.fold}", quiet=True).with_prefix(model_name)
        compute_records = partial(_train_and_evaluate, model_name, fold_game, visa, seed, device, checkpoint_store)
        jobs.append(partial(checkpoint_store.load_or_compute, "scores", compute_records))

    values_by_metric: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for records in run_jobs_parallel("training on each split", jobs, device.type == "cpu"):
        for metric_name, model_name, value in records:
            values_by_metric[metric_name][model_name].append(value)
    means = _aggregate_folds(values_by_metric, np.mean)
    deviations = _aggregate_folds(values_by_metric, _compute_standard_deviation)
    return {"split": split, "folds": folds, **means, "spread": deviations, "published": PUBLISHED_RESULTS}


def _aggregate_folds(
    values_by_metric: dict[str, dict[str, list[float]]], compute_statistic: Callable[[list[float]], Any]
) -> dict[str, dict[str, float]]:
    """Return metric -> model -> `compute_statistic` of its values over the folds."""
    return {
        metric_name: {model_name: float(compute_statistic(values)) for model_name, values in values_by_model.items()}
        for metric_name, values_by_model in values_by_metric.items()
    }


def _compute_standard_deviation(values: list[float]) -> float:
    """Return the sample standard deviation of `values`, or 0 for a single value."""
    return float(np.std(values, ddof=min(1, len(values) - 1)))


def _train_and_evaluate(
    model_name: str,
    game: ImageGame,
    visa: dict[str, Concept],
    seed: int,
    device: torch.device,
    checkpoint_store: CheckpointStore,
) -> list[MetricRecord]:
    """Train the model `model_name` on `game.fold`, and return its metrics on `game.split`."""
    attributes, gold_attributes = build_attribute_matrix(visa, game.album.concepts)
    datasets = {
        split: AttributeDataset.from_album(game.album, gold_attributes, concepts, device)
        for split, concepts in game.album.split_concepts(game.fold).items()
    }
    records: list[MetricRecord] = []
    with use_torch_seed(seed + game.fold):
        if model_name in TRAINERS:
            speaker, model = TRAINERS[model_name](attributes, datasets["train"], datasets["dev"], checkpoint_store)
            records += _evaluate_speaker(model_name, speaker, game, seed, device)
        elif model_name == "random":
            model = RandomBaseline(datasets["train"])
        else:
            model = train_without_attribute_layer(datasets["train"], datasets["dev"], checkpoint_store)
    with use_torch_seed(seed + game.fold):  # reseeded, so that all models are evaluated on the same photos
        for prefix, per_photo in (("", False), ("per_photo_", True)):
            metrics = compute_f1_scores(model, datasets[game.split], per_photo)
            records += [(prefix + metric_name, model_name, value) for metric_name, value in metrics.items()]
    return records


def _evaluate_speaker(
    model_name: str, speaker: AttributeSpeaker, game: ImageGame, seed: int, device: torch.device
) -> Iterator[MetricRecord]:
    """Yield the success of `speaker`, of its S1, or of both, with the listener `visa`, overall and by condition."""
    s1 = PragmaticSpeaker(speaker.get_shared_weights_agent(), speaker, game.max_words)
    speakers_by_model = {
        "dan": {"dan": speaker},
        "best": {"s0": speaker, "s1": s1},
        "classifier": {"s1@classifier": s1},
    }
    results = crossplay(game, speakers_by_model[model_name], ["visa"], judges=False, seed=seed, device=device)
    for speaker_name, metrics_by_listener in results["pairs"].items():
        metrics = metrics_by_listener["visa"]
        yield "success", speaker_name, metrics["success"]
        for condition, success_rate in metrics["by_condition"].items():
            yield f"success_{condition}", speaker_name, success_rate
