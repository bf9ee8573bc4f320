"""Training of the grid game's listeners and speaker, on augmented human rounds."""

import math
import random
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from refgame.agents.base import Agent
from refgame.agents.grids.cells import compute_cell_coordinates
from refgame.agents.grids.listener import GridListener
from refgame.agents.grids.speaker import GridSpeaker
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import (
    TrainingConfig,
    compute_mean_loss,
    make_validation_function,
)
from refgame.experiments.supervised.trainer import build_one_cycle_optimizer, run_training_loop
from refgame.games.grids.sampling import CELL_COUNT
from refgame.games.rounds import gather_rows
from refgame.utils.checkpoint_store import CheckpointStore

from .augmentation import drop_words, jitter_cells, reflect_grids
from .color_phrases import ColorPhraseSampler

_CHOICE_WEIGHT = 0.4  # of the human listener's choice in the label. A human error often indicates a poor message.
_NEGATIVE_LOSS_WEIGHT = 0.5
_OTHER_TARGET_COUNT = 11  # negatives from other rounds of the batch
_SHUFFLED_TARGET_COUNT = 4  # negatives that are the target with its cells shuffled


def train_listener(
    listener: GridListener,
    train: MessageDataset,
    dev: MessageDataset | None,
    config: TrainingConfig,
    checkpoint_store: CheckpointStore,
    phrase_sampler: ColorPhraseSampler | None = None,
) -> None:
    """Train `listener` in place on `train`, and on new rounds of `phrase_sampler` in each epoch.

    If there is a `dev`, the listener ends with the weights of its best epoch on it.
    """
    phrase_batch_size = 2 * config.batch_size

    def make_batches(rng: random.Random) -> list[MessageDataset]:
        dataset = jitter_cells(drop_words(reflect_grids(train, rng, use_transposition=True), rng))
        batches = list(dataset.iter_batches(config.batch_size))
        if phrase_sampler:
            phrase_dataset = phrase_sampler.sample_dataset(rng).to(train.context.device)
            batches += phrase_dataset.iter_batches(phrase_batch_size)
        rng.shuffle(batches)
        return batches

    batch_count = math.ceil(len(train) / config.batch_size)
    if phrase_sampler:
        batch_count += math.ceil(phrase_sampler.round_count / phrase_batch_size)
    compute_loss = partial(compute_listener_loss, listener)
    _train_agent(
        listener.to(train.context.device), make_batches, batch_count, compute_loss, dev, config, checkpoint_store
    )


def train_speaker(
    speaker: GridSpeaker,
    train: MessageDataset,
    dev: MessageDataset | None,
    config: TrainingConfig,
    checkpoint_store: CheckpointStore,
) -> None:
    """Train `speaker` in place on `train`. If there is a `dev`, it ends with the weights of its best epoch on it."""

    def make_batches(rng: random.Random) -> list[MessageDataset]:
        dataset = jitter_cells(reflect_grids(train, rng, use_transposition=False))
        return list(dataset.iter_batches(config.batch_size, group_by_length=False))

    batch_count = math.ceil(len(train) / config.batch_size)
    compute_loss = partial(compute_mean_loss, speaker)
    _train_agent(
        speaker.to(train.context.device), make_batches, batch_count, compute_loss, dev, config, checkpoint_store
    )


def compute_listener_loss(listener: GridListener, batch: MessageDataset) -> Tensor:
    """Return the mean loss of `listener` on `batch`: that of each round, plus that of its target among negatives.

    Three candidates carry little information about which cell a word is about. The negatives carry more, since a
    message that is true of the target is rarely true of another grid, or of the target with its cells shuffled.
    """
    losses = []
    for _, chunk in batch.iter_chunks_by_context_size():
        word_embeddings = listener.encode_messages(chunk.messages[:, 0])  # [round, word, feature]
        round_indices = torch.arange(len(chunk), device=chunk.context.device)
        candidate_embeddings = listener.encode_candidates(chunk.context.features)
        logits = listener.score_pairs(word_embeddings, round_indices, candidate_embeddings)
        loss = nn.functional.cross_entropy(logits, chunk.target, reduction="none")
        if chunk.choice is not None:
            loss = loss.lerp(-gather_rows(logits.log_softmax(-1), chunk.choice), _CHOICE_WEIGHT)

        target_coordinates = compute_cell_coordinates(gather_rows(chunk.context.features, chunk.target))
        grids = _append_negatives(listener.cell_encoder.color(target_coordinates))
        negative_loss = -listener.score_cells(word_embeddings, grids).log_softmax(-1)[:, 0]
        losses.append(loss + _NEGATIVE_LOSS_WEIGHT * negative_loss)
    return torch.cat(losses).mean()


def _append_negatives(target_cells: Tensor) -> Tensor:
    """Return `[round, grid, cell, width]`: each of `target_cells [round, cell, width]`, followed by its negatives."""
    round_count = len(target_cells)
    offsets = torch.arange(min(round_count, 1 + _OTHER_TARGET_COUNT))
    round_indices = (torch.arange(round_count)[:, None] + offsets) % round_count  # [round, grid]
    cell_orders = torch.rand(_SHUFFLED_TARGET_COUNT, CELL_COUNT).argsort(-1)
    return torch.cat([target_cells[round_indices], target_cells[:, cell_orders]], 1)


def _train_agent(
    agent: Agent,
    make_batches: Callable[[random.Random], list[MessageDataset]],
    batch_count: int,
    compute_loss: Callable[[MessageDataset], Tensor],
    dev: MessageDataset | None,
    config: TrainingConfig,
    checkpoint_store: CheckpointStore,
) -> None:
    """Run the training loop on `agent`. `make_batches` returns the `batch_count` batches of one epoch."""
    rng = random.Random(int(torch.randint(2**31, ())))
    step_count = config.epochs * batch_count
    optimizer, schedule = build_one_cycle_optimizer(agent, step_count, config.learning_rate, config.weight_decay)
    run_training_loop(
        agent,
        config.epochs,
        partial(make_batches, rng),
        compute_loss,
        optimizer,
        schedule,
        # Clipping would shorten a speaker's messages, because long ones have larger gradients.
        max_grad_norm=1.0 if isinstance(agent, GridListener) else None,
        validate=make_validation_function(agent, dev) if dev else None,
        selection_metric=config.selection_metric if dev else None,
        checkpoint_store=checkpoint_store,
        rng=rng,
    )
