"""The colour game's recipes for `task=train`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from refgame.agents import load_listener, save_agent
from refgame.agents.base import Agent
from refgame.agents.colors.composite import BLEND_BASE_LISTENERS
from refgame.agents.colors.listeners import ContrastListener, QuadraticListener, TransformerListener
from refgame.agents.colors.speakers import SequenceSpeaker
from refgame.agents.compatibility import find_incompatibility
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import (
    TrainingConfig,
    compute_metrics,
    predict_log_probs,
    train_supervised,
)
from refgame.experiments.supervised.recipes import CorpusSplits, TrainingJob
from refgame.experiments.supervised.settings import TrainingOverrides
from refgame.games import InputError
from refgame.games.colors.corpora import LINE_BREAK
from refgame.utils.checkpoint_store import CheckpointStore
from refgame.utils.io import write_json

from .best import train_ensemble
from .blends import fit_named_blends
from .paper import PAPER_TRAINERS
from .word_colors import compute_human_word_statistics

# name -> (a function that builds the model from the training set, the hyperparameters that were best on dev)
MODEL_SPECS: dict[str, tuple[Callable[[MessageDataset], Agent], TrainingConfig]] = {
    "l0": (lambda train: QuadraticListener(), TrainingConfig(epochs=8, learning_rate=0.006, weight_decay=0.1)),
    "s0": (
        lambda train: SequenceSpeaker(train.get_frequent_words(), line_break=LINE_BREAK),
        TrainingConfig(epochs=14, learning_rate=0.008, weight_decay=0.2),
    ),
    "contrast": (lambda train: ContrastListener(), TrainingConfig(epochs=10, learning_rate=0.008, weight_decay=0.2)),
}
# A run that release 0.2.0 started must resume with these, because its saved optimizer and schedule depend on them.
_S0_CONFIG_OF_0_2_0 = TrainingConfig(epochs=10, batch_size=128, learning_rate=0.02, weight_decay=0.18)


def train_model(
    name: str,
    train: MessageDataset,
    dev: MessageDataset | None,
    overrides: TrainingOverrides,
    checkpoint_store: CheckpointStore,
    is_from_0_2_0: bool = False,
) -> Agent:
    """Build, train and return a model of `MODEL_SPECS`.

    Args:
        name: the model's key.
        train: the training set.
        dev: if set, the model ends with the weights of its best epoch on this dataset.
        overrides: the user's hyperparameters.
        checkpoint_store: receives metrics and checkpoints. Training resumes from its checkpoint.
        is_from_0_2_0: whether release 0.2.0 started this `task=compare` run, whose arms must share one recipe.
    """
    build_agent, config = MODEL_SPECS[name]
    if checkpoint := checkpoint_store.load_state("fit"):
        # Checkpoints do not record their release, but the weight decay identifies it.
        saved_weight_decay = checkpoint["optimizer"]["param_groups"][0]["weight_decay"]
        is_from_0_2_0 = saved_weight_decay == _S0_CONFIG_OF_0_2_0.weight_decay
    if name == "s0" and is_from_0_2_0:
        config = _S0_CONFIG_OF_0_2_0
    agent = build_agent(train)
    config = config.apply_overrides(overrides, len(train))
    train_supervised(agent, train, config, dev, checkpoint_store)
    return agent


def train_l0(job: TrainingJob, corpus: Any, overrides: TrainingOverrides, recipe: str) -> dict[str, Any]:
    """Train and save the literal listener on `corpus`, with `recipe` "ours" or "paper"."""
    return _train_and_save_model("l0", job, CorpusSplits.from_job(job, corpus), overrides, recipe)


def train_s0(job: TrainingJob, corpus: Any, overrides: TrainingOverrides, recipe: str) -> dict[str, Any]:
    """Train and save the literal speaker on `corpus`, with `recipe` "ours" or "paper".

    This also writes `word_colors.json`, the statistics of human colour words that the drift and misuse metrics need.
    """
    splits = CorpusSplits.from_job(job, corpus)
    results = _train_and_save_model("s0", job, splits, overrides, recipe)
    word_statistics = {"origin": splits.origin, **compute_human_word_statistics(splits.train)}
    write_json(job.output_directory / "word_colors.json", word_statistics, indent=None)
    return results


def train_contrast(job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save a context-aware `ContrastListener` on `corpus`."""
    return _train_and_save_model("contrast", job, CorpusSplits.from_job(job, corpus), overrides, "ours")


def _train_and_save_model(
    name: str, job: TrainingJob, splits: CorpusSplits, overrides: TrainingOverrides, recipe: str
) -> dict[str, Any]:
    if recipe == "paper":
        agent = PAPER_TRAINERS[name](splits.train, splits.dev, overrides, job.checkpoint_store)
    else:
        agent = train_model(name, splits.train, splits.dev, overrides, job.checkpoint_store)
    return splits.save_and_evaluate_agent(agent, job)


def train_best(job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save the ensemble listener `best` on `corpus`."""
    overrides.reject_best_epoch()
    splits = CorpusSplits.from_job(job, corpus)
    ensemble = train_ensemble(job.game, splits.train, splits.dev, overrides, job.checkpoint_store)
    corpus_words = splits.train.get_frequent_words(min_count=1)
    speaker_words = ensemble.speaker.config["words"]  # these include XKCD's
    words = list(dict.fromkeys(corpus_words + speaker_words))
    return splits.save_and_evaluate_agent(ensemble, job, any_color=True, words=words)


def train_judges(job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save three judges on the dev split of `corpus`, and return their metrics on the unseen train split."""
    overrides.reject_best_epoch()
    splits = CorpusSplits.from_job(job, corpus)
    origin = splits.build_judge_origin()
    judges = {
        "quadratic": QuadraticListener(buckets=2048, width=64),
        "contrast": ContrastListener(buckets=2048, width=96),
        "transformer": TransformerListener(buckets=2048),
    }
    config = TrainingConfig().apply_overrides(overrides)
    metrics_by_judge = {}
    for name, judge in judges.items():
        train_supervised(judge, splits.dev, config, checkpoint_store=job.checkpoint_store.with_prefix(name))
        save_agent(judge, job.output_directory / name, origin)
        metrics_by_judge[name] = compute_metrics(predict_log_probs(judge, splits.train), splits.train.target)
    return {"on_train_games": metrics_by_judge}


def train_blends(job: TrainingJob, corpus: Any) -> dict[str, Any]:
    """Fit the papers' blends of the pretrained l0, l1 and l2 on the dev split of `corpus`, and write `blends.json`."""
    splits = CorpusSplits.from_job(job, corpus)
    listeners = {name: load_listener(name, job.game).to(job.device) for name in BLEND_BASE_LISTENERS}
    dev_rounds = splits.rounds_by_split["dev"]
    if reason := find_incompatibility(listeners["l0"], job.game, dev_rounds, dev_rounds.require_messages()):
        raise InputError(f"model=blends fits weights for the pretrained listeners, but l0 {reason}")
    member_log_probs = [
        job.checkpoint_store.load_or_compute(name, partial(predict_log_probs, listener, splits.dev)).cpu()
        for name, listener in listeners.items()
    ]
    weights = fit_named_blends(torch.stack(member_log_probs, -1), splits.dev.target)
    write_json(job.output_directory / "blends.json", {"origin": splits.origin, "weights": weights})
    return {"weights": weights}
