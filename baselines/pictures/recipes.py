"""Training of listeners and speakers on captions: each round's target and message, without its distractors."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from refgame.agents.pictures.captions import CaptionSpeaker
from refgame.agents.pictures.contrastive import ContrastiveListener
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import (
    TrainingConfig,
    compute_mean_loss,
    compute_metrics,
    predict_log_probs,
    train_supervised,
)
from refgame.experiments.supervised.recipes import CorpusSplits, TrainingJob
from refgame.experiments.supervised.settings import TrainingOverrides
from refgame.experiments.supervised.trainer import run_training_loop
from refgame.games.messages import find_first_occurrences
from refgame.games.pictures.game import PictureGame
from refgame.utils.checkpoint_store import CheckpointStore
from refgame.utils.contrastive import embed_texts

_SPEAKER_CONFIG = TrainingConfig(epochs=12, batch_size=64, learning_rate=0.004, weight_decay=0.1)
_LISTENER_CONFIG = TrainingConfig(epochs=10, batch_size=256, learning_rate=0.002, weight_decay=0.1)
_SMALL_CORPUS_SIZE = 1000  # with fewer captions, the speaker's vocabulary includes the words that occur once
_MAX_VALIDATION_CAPTIONS = 2000


def train_from_captions(model_name: str, job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save the agents of `model_name`: "l0", "s0", or "pair" for both.

    In the results, `dev` holds the listener's metrics if there is a listener, and otherwise the speaker's.
    """
    splits = CorpusSplits.from_job(job, corpus)
    speaker_results = {}
    if model_name != "l0":
        speaker_store = job.checkpoint_store.with_prefix("speaker")
        speaker = train_caption_speaker(splits, overrides, speaker_store, has_fixed_alternatives=True)
        speaker_results = splits.save_and_evaluate_agent(speaker, job)
    if model_name == "s0":
        return speaker_results

    listener_store = job.checkpoint_store.with_prefix("listener")
    listener, zero_shot_metrics = _train_listener(cast(PictureGame, job.game), splits, overrides, listener_store)
    results = splits.save_and_evaluate_agent(listener, job, words=None)
    results["untrained_dev"] = zero_shot_metrics
    if speaker_results:
        results["speaker_dev"] = speaker_results["dev"]
    return results


def _remove_distractors(dataset: MessageDataset) -> MessageDataset:
    """Return `dataset` with the target as each round's only candidate."""
    context = dataset.context.reorder_candidates(dataset.target[:, None])
    return replace(dataset, context=context, target=torch.zeros_like(dataset.target), choice=None, context_sizes=None)


def train_contrastive_model(
    model: nn.Module,
    compute_logits: Callable[[Tensor, Tensor], Tensor],
    text_embeddings: Tensor,
    train: MessageDataset,
    config: TrainingConfig,
    **loop_kwargs: Any,
) -> None:
    """Train `model` in place to match each caption with its picture, with the batch's other pictures as negatives.

    Args:
        model: the module whose parameters are optimized.
        compute_logits: maps `[caption, width]` embeddings and `[picture, feature]` features to `[caption, picture]`.
        text_embeddings: `[round, width]`, the embeddings of the messages of `train`.
        train: the training set, of which only the targets are used.
        config: the hyperparameters.
        loop_kwargs: keyword arguments of `run_training_loop`.
    """
    pictures = _remove_distractors(train).context

    def compute_loss(rows: Tensor) -> Tensor:
        # A picture with several captions in the batch is a candidate only once.
        first_indices, labels = find_first_occurrences(pictures.require_ids()[rows, 0])
        logits = compute_logits(text_embeddings[rows], pictures.features[rows[first_indices], 0])
        return nn.functional.cross_entropy(logits, labels)

    def make_batches() -> tuple[Tensor, ...]:
        return torch.randperm(len(train)).to(text_embeddings.device).split(config.batch_size)

    optimizer, schedule = config.build_optimizer(model, len(train))
    run_training_loop(model, config.epochs, make_batches, compute_loss, optimizer, schedule, **loop_kwargs)


def _train_listener(
    game: PictureGame, splits: CorpusSplits, overrides: TrainingOverrides, checkpoint_store: CheckpointStore
) -> tuple[ContrastiveListener, dict[str, float]]:
    """Train a correction to the pretrained text embeddings, and return the listener and its zero-shot dev metrics.

    By default the listener ends with the weights of its best epoch on dev, or with no correction if that is better.
    """
    train = splits.train
    device = train.context.device
    listener = ContrastiveListener(game.encoder, game.revision, train.context.features.shape[-1]).to(device)
    captions = list(splits.rounds_by_split["train"].require_messages())
    text_embeddings = embed_texts(captions, game.encoder, game.revision, device)

    def compute_logits(caption_embeddings: Tensor, picture_features: Tensor) -> Tensor:
        return listener.apply_correction(caption_embeddings) @ picture_features.T

    def compute_dev_metrics() -> dict[str, float]:
        return compute_metrics(predict_log_probs(listener, splits.dev), splits.dev.target)

    def compute_dev_log_likelihood() -> dict[str, float]:
        return {"dev/log_likelihood": -math.log(compute_dev_metrics()["perplexity"])}

    zero_shot_metrics = compute_dev_metrics()
    config = _LISTENER_CONFIG.apply_overrides(overrides, len(train))
    train_contrastive_model(
        listener,
        compute_logits,
        text_embeddings,
        train,
        config,
        validate=compute_dev_log_likelihood,
        selection_metric=config.selection_metric,
        checkpoint_store=checkpoint_store,
    )
    if config.keep == "best" and compute_dev_metrics()["perplexity"] > zero_shot_metrics["perplexity"]:
        nn.init.zeros_(listener.correction[1].get_parameter("weight"))
    return listener, zero_shot_metrics


def train_caption_speaker(
    splits: CorpusSplits,
    overrides: TrainingOverrides,
    checkpoint_store: CheckpointStore,
    has_fixed_alternatives: bool = False,
) -> CaptionSpeaker:
    """Train a speaker on the captions of `splits.train`, and return it at its best epoch on `splits.dev`.

    With `has_fixed_alternatives`, it proposes the same RSA alternatives for a picture in every round.
    """
    train = _remove_distractors(splits.train)
    dev = _remove_distractors(splits.dev)
    min_word_count = 1 if len(train) < _SMALL_CORPUS_SIZE else 2
    words = train.get_frequent_words(min_word_count)
    speaker = CaptionSpeaker(words, train.context.features.shape[-1], steady=has_fixed_alternatives)
    speaker.encoder.fit_normalization(train.context)
    # All features share one scale (`spread`), because standardizing a low-variance feature mostly amplifies noise.
    speaker.encoder.spread.fill_(speaker.encoder.spread.mean())

    def compute_dev_log_likelihood() -> dict[str, float]:
        stride = len(dev) // _MAX_VALIDATION_CAPTIONS + 1
        return {"dev/log_likelihood": -float(compute_mean_loss(speaker, dev[::stride]))}

    config = _SPEAKER_CONFIG.apply_overrides(overrides, len(train))
    train_supervised(
        speaker,
        train,
        config,
        checkpoint_store=checkpoint_store,
        validate=compute_dev_log_likelihood,
    )
    return speaker
