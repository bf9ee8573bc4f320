"""The recipes of `task=train` that work on any game's corpus: `l0`, `s0`, a user's network and `hf:MODEL`.

A recipe is a function that takes a `TrainingJob`, and those of `MODEL_SPECIFIC_SETTINGS` for which it has a parameter
of the same name, or `overrides` for the hyperparameters among them. It saves its outputs in the job's directory and
returns its metrics. A game adds recipes through `GameBaselines.get_recipes` or `Kit.models`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from refgame.agents import Listener, Speaker, save_agent
from refgame.agents.base import Agent
from refgame.agents.llm.base import reject_unused_chat_settings
from refgame.agents.llm.settings import get_role_chat_settings
from refgame.agents.loading import load_agent
from refgame.agents.nn.feature_networks import FeatureListener, FeatureSpeaker
from refgame.games import Game, InputError, Rounds, load_corpus
from refgame.utils.checkpoint_store import CheckpointStore
from refgame.utils.downloads import compute_sha256
from refgame.utils.errors import annotate_user_exception
from refgame.utils.imports import get_signature, import_class

from .dataset import MessageDataset
from .maximum_likelihood import TrainingConfig, compute_metrics, predict_log_probs, train_supervised
from .settings import TrainingOverrides

_LANGUAGE_MODEL_CONFIG = TrainingConfig(epochs=2, batch_size=16, learning_rate=0.0005, weight_decay=0.0)


@dataclass(frozen=True)
class TrainingJob:
    """The inputs that every recipe receives."""

    game: Game
    output_directory: Path
    checkpoint_store: CheckpointStore
    device: torch.device
    origin: dict[str, Any]  # provenance to save with an agent: the command and the seed
    notes: list[str] = field(default_factory=list)  # appended to `notes` in the results
    select_train_rounds: Callable[[Rounds], Rounds] | None = None  # reduces the corpus's train split to a subset


@dataclass(frozen=True)
class CorpusSplits:
    """A corpus's rounds by split, with the train and dev splits as datasets."""

    rounds_by_split: dict[str, Rounds]
    train: MessageDataset
    dev: MessageDataset
    origin: dict[str, Any]  # the job's provenance, plus the game's and the corpus file's hash

    @classmethod
    def from_job(cls, job: TrainingJob, corpus: Any, keep_texts: bool = False) -> CorpusSplits:
        """Load `corpus` (a path, a table, or None for the game's default) onto `job.device`, and extend `job.notes`.

        `keep_texts` is as for `MessageDataset.from_rounds`.
        """
        source = job.game.corpus_reader.resolve_corpus_path(corpus) if isinstance(corpus, str | Path | None) else corpus
        rounds_by_split = load_corpus(job.game, corpus)
        if job.select_train_rounds:
            rounds_by_split["train"] = job.select_train_rounds(rounds_by_split["train"])
        job.notes.extend(rounds_by_split["train"].notes)
        train = MessageDataset.from_rounds(job.game, rounds_by_split["train"], job.device, keep_texts=keep_texts)
        dev = MessageDataset.from_rounds(job.game, rounds_by_split["dev"], job.device, keep_texts=keep_texts)
        file_hashes = {source.name: compute_sha256(source)} if isinstance(source, Path) else {}
        origin = job.game.provenance.build_origin(train.context, dev.context) | job.origin | {"data": file_hashes}
        return cls(rounds_by_split, train, dev, origin)

    def build_judge_origin(self) -> dict[str, Any]:
        """Return the origin of a judge that is trained on the dev split. It is left out when `games` are played."""
        game_ids = sorted(set(self.rounds_by_split["dev"].source.get("game", ())))
        return self.origin | {"games": game_ids, "words": self.dev.get_frequent_words(min_count=1)}

    def save_and_evaluate_agent(self, agent: Agent, job: TrainingJob, **origin_overrides: Any) -> dict[str, Any]:
        """Save `agent` in `job.output_directory`, and return its dev metrics and the sizes of the splits."""
        origin = self.origin | {"words": self.train.get_frequent_words(min_count=1)} | origin_overrides
        save_agent(agent, job.output_directory, origin)
        job.game.provenance.save_agent_assets(job.output_directory)
        metrics = compute_metrics(predict_log_probs(agent, self.dev), self.dev.target)
        return {"dev": metrics, "rounds": {"train": len(self.train), "dev": len(self.dev)}}


def train_feature_agent(role: str, job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save the generic network for `role`, "speaker" or "listener", on the candidates' feature vectors."""
    splits = CorpusSplits.from_job(job, corpus)
    feature_count = splits.train.context.features.shape[-1]
    agent: FeatureSpeaker | FeatureListener
    if role == "speaker":
        agent = FeatureSpeaker(splits.train.get_frequent_words(), feature_count)
    else:
        agent = FeatureListener(feature_count)
    agent.encoder.fit_normalization(splits.train.context)
    config = TrainingConfig().apply_overrides(overrides, len(splits.train))
    train_supervised(agent, splits.train, config, splits.dev, job.checkpoint_store)
    return splits.save_and_evaluate_agent(agent, job)


def train_user_network(import_path: str, job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save an instance of the class at `import_path`.

    A speaker's constructor gets `words=`, the corpus's frequent words. A constructor with a parameter `feature_count`
    gets the number of features of a candidate.
    """
    agent_class = import_class(import_path)
    if not issubclass(agent_class, Speaker | Listener):
        raise InputError(f"model={import_path} must be a subclass of refgame.agents.Speaker or Listener to be trained")
    splits = CorpusSplits.from_job(job, corpus, keep_texts=True)
    arguments: dict[str, Any] = {"words": splits.train.get_frequent_words()} if issubclass(agent_class, Speaker) else {}
    if "feature_count" in get_signature(agent_class).parameters:
        arguments["feature_count"] = splits.train.context.features.shape[-1]
    with annotate_user_exception(import_path):
        agent = agent_class(**arguments)
    config = TrainingConfig().apply_overrides(overrides)
    train_supervised(agent, splits.train, config, splits.dev, job.checkpoint_store)
    return splits.save_and_evaluate_agent(agent, job)


def train_language_model(
    name: str, role: str, job: TrainingJob, corpus: Any, overrides: TrainingOverrides, chat: Any
) -> dict[str, Any]:
    """Train and save a LoRA adapter of `name`, which is `hf:MODEL`, in `role` and with the settings `chat`."""
    base_agent = load_agent(name, role, job.game, chat=get_role_chat_settings(chat, role))
    reject_unused_chat_settings(chat, {role: [base_agent]})
    splits = CorpusSplits.from_job(job, corpus, keep_texts=True)
    agent = base_agent.make_trainable_copy()
    config = _LANGUAGE_MODEL_CONFIG.apply_overrides(overrides)
    train_supervised(agent, splits.train, config, splits.dev, job.checkpoint_store)
    return splits.save_and_evaluate_agent(agent, job, words=None)  # it knows more words than the corpus has
