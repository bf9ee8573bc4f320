"""Training of the attribute models. Only the classifier sees gold attributes; the others see only difference labels.

Each function of `TRAINERS` takes the attribute names, the train and dev sets and a `CheckpointStore`. It returns a
speaker, and a model for `compute_f1_scores` that shares the speaker's weights.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from refgame.agents.images.attributes import AttributeSpeaker
from refgame.agents.images.dan import DANSpeaker
from refgame.experiments.supervised.trainer import build_one_cycle_optimizer, run_training_loop
from refgame.utils.checkpoint_store import CheckpointStore

from .data import AttributeDataset, PhotoPairBatch
from .models import AttributeModel, NoAttributeLayerModel, compute_f1_scores, compute_soft_xor

_STEPS_PER_EPOCH = 100
_PAPER_EPOCHS = 25
_PAPER_BATCH_SIZE = 32
_ONE_CYCLE_EPOCHS = 8
_ONE_CYCLE_BATCH_SIZE = 128


def train_dan(
    attributes: list[str], train: AttributeDataset, dev: AttributeDataset, checkpoint_store: CheckpointStore
) -> tuple[DANSpeaker, nn.Module]:
    """Train the Discriminative Attribute Network on pairs from `train`, as published."""
    speaker = DANSpeaker(attributes, train.features.shape[1])
    speaker.network.fit_normalization(train.features)
    model = AttributeModel(speaker.network, speaker.discriminative)
    _train_as_published(model, train, dev, checkpoint_store)
    return speaker.to(train.features.device).eval(), model


def train_without_attribute_layer(
    train: AttributeDataset, dev: AttributeDataset, checkpoint_store: CheckpointStore
) -> nn.Module:
    """Train the paper's ablation on pairs from `train`, and return it. It has no speaker."""
    model = NoAttributeLayerModel(train.features.shape[1], train.gold_attributes.shape[1])
    model.network.fit_normalization(train.features.repeat(1, 2))  # its input is the features of two photos
    _train_as_published(model, train, dev, checkpoint_store)
    return model


def _train_as_published(
    model: nn.Module, train: AttributeDataset, dev: AttributeDataset, checkpoint_store: CheckpointStore
) -> None:
    """Train `model` in place with mean squared error and RMSprop, and restore the epoch with the best `dev` F1."""
    model.to(train.features.device)
    run_training_loop(
        model,
        _PAPER_EPOCHS,
        lambda: (train.sample_pairs(_PAPER_BATCH_SIZE) for _ in range(_STEPS_PER_EPOCH)),
        lambda pairs: nn.functional.mse_loss(_predict_differences(model, pairs), pairs.difference_labels),
        torch.optim.RMSprop(model.parameters(), lr=0.001, alpha=0.9),
        validate=_make_validation_function(model, dev),
        selection_metric="dev/discriminative_f1",
        checkpoint_store=checkpoint_store,
    )


def train_best_model(
    attributes: list[str], train: AttributeDataset, dev: AttributeDataset, checkpoint_store: CheckpointStore
) -> tuple[AttributeSpeaker, nn.Module]:
    """Train on pairs from `train` like DAN, but with a hidden layer, p + q − 2pq as the head, and cross-entropy."""

    def compute_batch_loss(model: AttributeModel) -> Tensor:
        pairs = train.sample_pairs(_ONE_CYCLE_BATCH_SIZE, use_mixup=True)
        probabilities = _predict_differences(model, pairs).clamp(1e-6, 1 - 1e-6)
        return nn.functional.binary_cross_entropy(probabilities, pairs.difference_labels)

    return _train_with_one_cycle(compute_batch_loss, attributes, train, dev, checkpoint_store)


def train_classifier(
    attributes: list[str], train: AttributeDataset, dev: AttributeDataset, checkpoint_store: CheckpointStore
) -> tuple[AttributeSpeaker, nn.Module]:
    """Train the network of `train_best_model`, with the same hyperparameters, on the gold attributes of `train`."""

    def compute_batch_loss(model: AttributeModel) -> Tensor:
        concepts = train.sample_concepts(_ONE_CYCLE_BATCH_SIZE)
        logits = model.network(train.sample_photos(concepts, use_mixup=True))
        return nn.functional.binary_cross_entropy_with_logits(logits, train.gold_attributes[concepts])

    return _train_with_one_cycle(compute_batch_loss, attributes, train, dev, checkpoint_store)


def _train_with_one_cycle(
    compute_batch_loss: Callable[[AttributeModel], Tensor],
    attributes: list[str],
    train: AttributeDataset,
    dev: AttributeDataset,
    checkpoint_store: CheckpointStore,
) -> tuple[AttributeSpeaker, nn.Module]:
    """Train a new `AttributeSpeaker` with AdamW. `compute_batch_loss` takes the model and samples a batch itself."""
    speaker = AttributeSpeaker(attributes, train.features.shape[1]).to(train.features.device)
    speaker.network.fit_normalization(train.features)
    model = AttributeModel(speaker.network, compute_soft_xor)
    step_count = _ONE_CYCLE_EPOCHS * _STEPS_PER_EPOCH
    optimizer, schedule = build_one_cycle_optimizer(model, step_count, learning_rate=0.002, weight_decay=2.0)
    run_training_loop(
        model,
        _ONE_CYCLE_EPOCHS,
        lambda: range(_STEPS_PER_EPOCH),
        lambda step: compute_batch_loss(model),
        optimizer,
        schedule,
        validate=_make_validation_function(model, dev),
        checkpoint_store=checkpoint_store,
    )
    return speaker.eval(), model


def _predict_differences(model: nn.Module, pairs: PhotoPairBatch) -> Tensor:
    """Return the `[pair, attribute]` difference scores of `model` for `pairs`."""
    referent_rows = slice(1, None)
    context_rows = slice(-1)
    return model(pairs.photo_features, referent_rows, context_rows)


def _make_validation_function(model: nn.Module, dev: AttributeDataset) -> Callable[[], dict[str, float]]:
    return lambda: {f"dev/{name}": value for name, value in compute_f1_scores(model, dev).items()}


TRAINERS = {"dan": train_dan, "best": train_best_model, "classifier": train_classifier}
