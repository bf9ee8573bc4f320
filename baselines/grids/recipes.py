"""The grid game's recipes for `task=train`. Their hyperparameters were chosen on dev."""

from dataclasses import dataclass, replace
from typing import Any

from refgame.agents import save_agent
from refgame.agents.base import Agent
from refgame.agents.grids.ensemble import GridEnsemble
from refgame.agents.grids.listener import GridListener
from refgame.agents.grids.speaker import GridSpeaker
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import TrainingConfig, compute_metrics, predict_log_probs
from refgame.experiments.supervised.recipes import CorpusSplits, TrainingJob
from refgame.experiments.supervised.settings import TrainingOverrides
from refgame.games.colors.corpora import LINE_BREAK
from refgame.utils.checkpoint_store import CheckpointStore

from .color_phrases import ColorPhraseSampler
from .training import train_listener, train_speaker

# `TrainingConfig.compute_epoch_count` scales these epochs up: by 1.27 for the train split, and by 2.7 for dev.
_SPEAKER_CONFIG = TrainingConfig(epochs=24, learning_rate=0.006, weight_decay=0.1)
_LISTENER_CONFIG = TrainingConfig(epochs=14, learning_rate=0.008, weight_decay=0.1)
_JUDGE_CONFIG = replace(_LISTENER_CONFIG, epochs=11)
_MIN_SPEAKER_WORD_COUNT = 3
_PHRASE_COUNT = 4000  # synthetic rounds in each epoch


@dataclass(frozen=True)
class EnsembleMemberConfig:
    """What distinguishes one member of `best`. An ensemble gains from members whose errors are uncorrelated."""

    dropout: float
    learning_rate: float
    uses_color_phrases: bool


MEMBER_CONFIGS = [
    EnsembleMemberConfig(dropout=0.25, learning_rate=0.008, uses_color_phrases=False),
    EnsembleMemberConfig(dropout=0.35, learning_rate=0.012, uses_color_phrases=True),
    EnsembleMemberConfig(dropout=0.25, learning_rate=0.008, uses_color_phrases=True),
    EnsembleMemberConfig(dropout=0.3, learning_rate=0.012, uses_color_phrases=True),
]


def train_base_model(
    name: str,
    train: MessageDataset,
    dev: MessageDataset | None,
    overrides: TrainingOverrides,
    checkpoint_store: CheckpointStore,
) -> Agent:
    """Return the model `name`, "s0" or "l0", trained on `train`, with the weights of its best epoch on any `dev`."""
    if name == "s0":
        speaker = GridSpeaker(train.get_frequent_words(_MIN_SPEAKER_WORD_COUNT), line_break=LINE_BREAK)
        train_speaker(speaker, train, dev, _SPEAKER_CONFIG.apply_overrides(overrides, len(train)), checkpoint_store)
        return speaker
    listener = GridListener(is_contrastive=False)
    train_listener(listener, train, dev, _LISTENER_CONFIG.apply_overrides(overrides, len(train)), checkpoint_store)
    return listener


def train_and_save_base_model(name: str, job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save the model `name`, "s0" or "l0", on `corpus`."""
    splits = CorpusSplits.from_job(job, corpus)
    agent = train_base_model(name, splits.train, splits.dev, overrides, job.checkpoint_store)
    return splits.save_and_evaluate_agent(agent, job)


def train_best(job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save the ensemble `best` on `corpus`, and with the default corpus also on English colour phrases."""
    splits = CorpusSplits.from_job(job, corpus)
    phrase_sampler = ColorPhraseSampler(job.game, "train", _PHRASE_COUNT) if corpus is None else None
    ensemble = GridEnsemble([{"dropout": member.dropout, "is_contrastive": True} for member in MEMBER_CONFIGS])
    for index, (listener, member) in enumerate(zip(ensemble.members, MEMBER_CONFIGS, strict=True)):
        config = replace(_LISTENER_CONFIG, learning_rate=member.learning_rate).apply_overrides(
            overrides, len(splits.train)
        )
        member_store = job.checkpoint_store.with_prefix(f"member{index}")
        member_sampler = phrase_sampler if member.uses_color_phrases else None
        train_listener(listener, splits.train, splits.dev, config, member_store, member_sampler)
    return splits.save_and_evaluate_agent(ensemble.to(job.device).eval(), job)


def train_judge(job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save the judge on the dev splits of `corpus` and of the colour corpus, which no player learns from.

    Return its metrics on the train split, which it has not seen.
    """
    overrides.reject_best_epoch()
    splits = CorpusSplits.from_job(job, corpus)
    phrase_sampler = ColorPhraseSampler(job.game, "dev", _PHRASE_COUNT) if corpus is None else None
    judge = GridListener(buckets=768, is_contrastive=True)
    config = _JUDGE_CONFIG.apply_overrides(overrides, len(splits.dev))
    train_listener(judge, splits.dev, None, config, job.checkpoint_store, phrase_sampler)
    save_agent(judge, job.output_directory, splits.build_judge_origin())
    return {"on_train_games": compute_metrics(predict_log_probs(judge, splits.train), splits.train.target)}
