"""Maximum-likelihood training and evaluation of speakers and listeners on human rounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from refgame.agents.base import Agent, Listener, Speaker, call_listen, call_score, get_agent_thread_count
from refgame.agents.rollout import compute_batch_size
from refgame.agents.rsa.listener import PragmaticListener
from refgame.games import Dice
from refgame.games.rounds import gather_rows
from refgame.utils.checkpoint_store import NULL_CHECKPOINT_STORE, CheckpointStore
from refgame.utils.parallel import thread_map

from .dataset import MessageDataset
from .settings import TrainingOverrides
from .trainer import build_one_cycle_optimizer, run_training_loop

_MAX_VALIDATION_ROUNDS = 4000  # validating on all of dev after every epoch would add a third to the training time
_VALIDATION_BATCH_SIZE = 512
_REFERENCE_ROUND_COUNT = 15_665  # of the colour corpus's train split, on which the hyperparameters were tuned


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of supervised training. `learning_rate` is the peak of a one-cycle schedule."""

    epochs: int = 12
    batch_size: int = 64
    learning_rate: float = 0.004
    weight_decay: float = 0.05
    keep: str = "best"  # with a validation set, the weights to end with: those of its "best" epoch, or the "last"

    @property
    def selection_metric(self) -> str | None:
        """The validation metric that selects the final weights, or None for those of the last epoch."""
        return "dev/log_likelihood" if self.keep == "best" else None

    def compute_epoch_count(self, round_count: int) -> int:
        """Return `epochs`, scaled up for a corpus of `round_count` rounds that is smaller than the reference corpus.

        A smaller corpus needs more epochs, but fewer steps in total.
        """
        size_ratio = min(max(_REFERENCE_ROUND_COUNT / round_count, 1), 25)
        return round(self.epochs * size_ratio**0.4)

    def apply_overrides(self, overrides: TrainingOverrides, round_count: int | None = None) -> TrainingConfig:
        """Return this config with `overrides`. With `round_count`, the default epochs are `compute_epoch_count`'s."""
        default_epochs = self.compute_epoch_count(round_count) if round_count else self.epochs
        return replace(
            self,
            epochs=overrides.epochs or default_epochs,
            batch_size=overrides.batch_size or self.batch_size,
            learning_rate=overrides.lr or self.learning_rate,
            keep=overrides.keep or self.keep,
        )

    def build_optimizer(self, model: nn.Module, round_count: int) -> tuple[torch.optim.Optimizer, LRScheduler]:
        """Return an optimizer for `model`, and its schedule over all epochs of `round_count` rounds."""
        step_count = self.epochs * math.ceil(round_count / self.batch_size)
        return build_one_cycle_optimizer(model, step_count, self.learning_rate, self.weight_decay)


def compute_mean_loss(agent: Agent, dataset: MessageDataset, choice_weight: float = 0.0) -> Tensor:
    """Return the mean negative log-likelihood of the messages (for a speaker) or targets (for a listener) of `dataset`.

    For a listener, `choice_weight` is the fraction of the label that moves from the target to the human's choice.
    """
    chunk_log_likelihoods = [
        _compute_log_likelihoods(agent, chunk, choice_weight) for _, chunk in dataset.iter_chunks_by_context_size()
    ]
    return -torch.cat(chunk_log_likelihoods).mean()


def _compute_log_likelihoods(agent: Agent, chunk: MessageDataset, choice_weight: float) -> Tensor:
    """Return the `[round]` log-likelihoods of a `chunk` whose rounds have the same context size."""
    if isinstance(agent, Speaker):
        return call_score(agent, chunk.context, chunk.target, chunk.messages)[:, 0]
    assert isinstance(agent, Listener)
    log_probs = call_listen(agent, chunk.context, chunk.messages, chunk.dice)[:, 0]  # [round, candidate]
    target_log_probs = gather_rows(log_probs, chunk.target)
    if choice_weight and chunk.choice is not None:
        return target_log_probs.lerp(gather_rows(log_probs, chunk.choice), choice_weight)
    return target_log_probs


def predict_log_probs(agent: Agent, dataset: MessageDataset, seed: int = 0) -> Tensor:
    """Return the `[round, candidate]` log probabilities that `agent` assigns, given the messages of `dataset`.

    A speaker is inverted by Bayes' rule (L1). `seed` is for listeners that sample. Padding candidates get −inf.
    """
    listener = PragmaticListener(agent, agent, 1) if isinstance(agent, Speaker) else agent
    assert isinstance(listener, Listener)
    device = dataset.context.device
    dice = Dice.for_episodes(seed, range(len(dataset)), device).fork("listener")  # the same streams as in `play`
    log_probs = torch.full((len(dataset), dataset.context.size), -torch.inf, device=device)
    thread_count = get_agent_thread_count([listener], device)

    @torch.no_grad()
    def predict_chunk(rows_and_chunk: tuple[Tensor | slice, MessageDataset]) -> None:
        rows, chunk = rows_and_chunk
        log_probs[rows, : chunk.context.size] = call_listen(listener, chunk.context, chunk.messages, dice[rows])[:, 0]

    rounds_per_thread = math.ceil(len(dataset) / thread_count)
    chunk_size = min(compute_batch_size([listener], dataset.context, device), rounds_per_thread)
    list(thread_map(predict_chunk, dataset.iter_chunks_by_context_size(chunk_size), thread_count))
    return log_probs


def compute_metrics(log_probs: Tensor, target: Tensor) -> dict[str, float]:
    """Return the accuracy and the per-round perplexity of `log_probs [round, candidate]` for `target [round]`."""
    is_correct = log_probs.argmax(-1) == target
    cross_entropy = -gather_rows(log_probs, target).mean()
    return {"accuracy": float(is_correct.float().mean()), "perplexity": float(cross_entropy.exp())}


def make_validation_function(agent: Agent, dev: MessageDataset) -> Callable[[], dict[str, float]]:
    """Return a function that computes the metrics of `agent` on `dev`. `dev/log_likelihood` is its objective there."""

    @torch.no_grad()
    def compute_dev_metrics() -> dict[str, float]:
        log_probs = predict_log_probs(agent, dev)
        metrics = compute_metrics(log_probs, dev.target)
        if isinstance(agent, Speaker):
            chunks = [chunk for _, chunk in dev.iter_chunks_by_context_size(_VALIDATION_BATCH_SIZE)]
            total_loss = sum(float(compute_mean_loss(agent, chunk)) * len(chunk) for chunk in chunks)
            metrics["log_likelihood"] = -total_loss / len(dev)
        else:
            metrics["log_likelihood"] = float(gather_rows(log_probs, dev.target).mean())
        return {f"dev/{name}": value for name, value in metrics.items()}

    return compute_dev_metrics


def train_supervised(
    agent: Agent,
    train: MessageDataset,
    config: TrainingConfig,
    dev: MessageDataset | None = None,
    checkpoint_store: CheckpointStore = NULL_CHECKPOINT_STORE,
    validate: Callable[[], dict[str, float]] | None = None,
) -> None:
    """Train `agent` in place by maximum likelihood.

    Args:
        agent: any listener, or any speaker that implements `score`.
        train: the training set. `agent` is moved to its device.
        config: the hyperparameters.
        dev: the validation set, which is evaluated after each epoch.
        checkpoint_store: receives the metrics and a checkpoint after each epoch.
        validate: returns the validation metrics if there is no `dev`.
    """
    agent.to(train.context.device)
    optimizer, schedule = config.build_optimizer(agent, len(train))
    if dev:
        stride = math.ceil(len(dev) / _MAX_VALIDATION_ROUNDS)
        validate = make_validation_function(agent, dev[::stride])
    # A speaker must learn when to end a message. Batches of one length bias that, and gradient clipping shortens its
    # messages, so only listeners use them.
    is_listener = isinstance(agent, Listener)
    run_training_loop(
        agent,
        config.epochs,
        lambda: train.iter_batches(config.batch_size, group_by_length=is_listener),
        lambda batch: compute_mean_loss(agent, batch),
        optimizer,
        schedule,
        max_grad_norm=1.0 if is_listener else None,
        validate=validate,
        selection_metric=config.selection_metric if validate else None,
        checkpoint_store=checkpoint_store,
    )
