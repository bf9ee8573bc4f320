"""Brickner's training recipe for L0 and S0, and the results that he and Monroe et al. (2017) published."""

from collections import Counter
from collections.abc import Callable, Iterator

import torch

from refgame.agents.base import Agent
from refgame.agents.colors.peephole import PeepholeListener, PeepholeSpeaker, split_suffix
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import (
    TrainingConfig,
    compute_mean_loss,
    make_validation_function,
)
from refgame.experiments.supervised.settings import TrainingOverrides
from refgame.experiments.supervised.trainer import run_training_loop
from refgame.utils.checkpoint_store import CheckpointStore

BLEND_WEIGHTS = {"la": 0.465, "lb": 0.2, "lc": 0.3, "le": 1.0, "le2": 0.78}  # Brickner's
ALTERNATIVE_SET_COUNT = 1  # sets of RSA alternatives: Brickner describes one, Monroe et al. average over eight

# paper -> split -> listener -> (accuracy in percent, perplexity)
PUBLISHED_RESULTS: dict[str, dict[str, dict[str, tuple[float, float | None]]]] = {
    "Monroe": {
        "dev": {
            "l0": (83.30, 1.73),
            "l1": (80.51, 1.59),
            "l2": (83.95, 1.51),
            "la": (84.72, 1.47),
            "lb": (83.98, 1.50),
            "le": (84.84, 1.45),
            "human": (90.40, None),
        },
        "test": {"l0": (85.08, 1.62), "l1": (83.06, None), "le": (86.98, 1.39), "human": (91.08, None)},
    },
    "Brickner": {
        "dev": {
            "l0": (82.34, 1.57),
            "l1": (82.06, 1.53),
            "l2": (82.36, 1.56),
            "la": (84.39, 1.46),
            "lb": (82.40, 1.54),
            "lc": (84.40, 1.49),
            "le": (84.39, 1.46),
            "le2": (84.42, 1.46),
            "human": (90.40, None),
        },
        "test": {
            "l0": (84.31, 1.50),
            "l1": (83.61, 1.48),
            "l2": (84.47, 1.50),
            "la": (86.01, 1.41),
            "lb": (84.58, 1.48),
            "lc": (85.99, 1.44),
            "le": (86.01, 1.41),
            "le2": (86.03, 1.41),
            "human": (91.08, None),
        },
    },
}


def train_paper_listener(
    train: MessageDataset, dev: MessageDataset, overrides: TrainingOverrides, checkpoint_store: CheckpointStore
) -> PeepholeListener:
    """Train the papers' L0 on `train` with Adadelta, and return it at the epoch with the best `dev` accuracy.

    The gradient norm is clipped at 5, as in Monroe et al.'s code.
    """
    messages = [
        [subword for word in words for subword in split_suffix(word)] for words in train.packed_messages.to_word_lists()
    ]
    subword_counts = Counter(subword for message in messages for subword in message)
    frequent_subwords = [subword for subword, count in subword_counts.most_common() if count >= 2]
    max_length = max(map(len, messages))
    listener = PeepholeListener(frequent_subwords, max_length).to(train.context.device)
    optimizer = torch.optim.Adadelta(listener.parameters(), lr=overrides.lr or 0.2)
    config = TrainingConfig(epochs=40, batch_size=128).apply_overrides(overrides)
    _train_agent(listener, optimizer, train, dev, config, checkpoint_store, max_grad_norm=5.0)
    return listener


def train_paper_speaker(
    train: MessageDataset, dev: MessageDataset, overrides: TrainingOverrides, checkpoint_store: CheckpointStore
) -> PeepholeSpeaker:
    """Train the papers' S0 on `train` with Adam, and return it at the epoch with the best `dev` accuracy of its L1."""
    speaker = PeepholeSpeaker(train.get_frequent_words()).to(train.context.device)
    optimizer = torch.optim.Adam(speaker.parameters(), lr=overrides.lr or 0.004)
    config = TrainingConfig(epochs=15, batch_size=32).apply_overrides(overrides)
    _train_agent(speaker, optimizer, train, dev, config, checkpoint_store, max_grad_norm=None)
    return speaker


def _train_agent(
    agent: Agent,
    optimizer: torch.optim.Optimizer,
    train: MessageDataset,
    dev: MessageDataset,
    config: TrainingConfig,
    checkpoint_store: CheckpointStore,
    *,
    max_grad_norm: float | None,
) -> None:
    """Train `agent` in place with `optimizer` on uniformly shuffled batches. `dev` accuracy selects the best epoch."""

    def make_batches() -> Iterator[MessageDataset]:
        shuffled_rows = torch.randperm(len(train)).to(train.context.device)
        return (train[rows] for rows in shuffled_rows.split(config.batch_size))

    run_training_loop(
        agent,
        config.epochs,
        make_batches,
        lambda batch: compute_mean_loss(agent, batch),
        optimizer,
        max_grad_norm=max_grad_norm,
        validate=make_validation_function(agent, dev),
        selection_metric="dev/accuracy" if config.keep == "best" else None,
        checkpoint_store=checkpoint_store,
    )


PAPER_TRAINERS: dict[str, Callable[..., Agent]] = {"l0": train_paper_listener, "s0": train_paper_speaker}
