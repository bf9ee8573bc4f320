"""The training loop that all supervised models share, with checkpointing and model selection."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR

from refgame.utils.checkpoint_store import NULL_CHECKPOINT_STORE, CheckpointStore
from refgame.utils.errors import InputError

SELECTED_EPOCH_METRIC = "train/kept_epoch"  # after each epoch: the epoch that would be selected if training ended there


@contextmanager
def use_torch_seed(seed: int) -> Iterator[None]:
    """Seed PyTorch with `seed` inside the `with` block, and restore the CPU generator's state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def build_one_cycle_optimizer(
    model: nn.Module, step_count: int, learning_rate: float, weight_decay: float
) -> tuple[torch.optim.Optimizer, LRScheduler]:
    """Return AdamW for `model`, and a schedule of `step_count` steps that warms up to `learning_rate` and anneals."""
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, weight_decay=weight_decay, fused=True)
    total_steps = max(step_count, 20)
    schedule = OneCycleLR(optimizer, learning_rate, total_steps=total_steps, pct_start=0.15, cycle_momentum=False)
    return optimizer, schedule


def run_training_loop[Batch](
    model: nn.Module,
    epochs: int,
    make_batches: Callable[[], Iterable[Batch]],
    compute_loss: Callable[[Batch], Tensor],
    optimizer: torch.optim.Optimizer,
    schedule: LRScheduler | None = None,
    *,
    max_grad_norm: float | None = None,
    validate: Callable[[], dict[str, float]] | None = None,
    selection_metric: str | None = None,
    checkpoint_store: CheckpointStore = NULL_CHECKPOINT_STORE,
    rng: random.Random | None = None,
) -> None:
    """Train `model` in place, and leave it in evaluation mode.

    Args:
        model: the module to train.
        epochs: the total number of epochs, including those of a checkpoint.
        make_batches: returns the batches of one epoch.
        compute_loss: returns the scalar loss of a batch.
        optimizer: updates the parameters. A batch whose gradient is not finite is skipped.
        schedule: the learning-rate schedule, which is stepped after each batch.
        max_grad_norm: the norm at which gradients are clipped, or None for no clipping.
        validate: returns the validation metrics after each epoch.
        selection_metric: if set, `model` ends with the weights of the epoch in which this metric was highest.
        checkpoint_store: receives the metrics and a checkpoint after each epoch. A later call resumes from it.
        rng: the generator that `make_batches` uses besides PyTorch's, if any. Its state is checkpointed too.
    """
    components: dict[str, Any] = {"model": model, "optimizer": optimizer}
    if schedule:
        components["schedule"] = schedule
    # Saved in checkpoints. "best" is the highest value of `selection_metric`, and "kept", added later, is its epoch.
    progress: dict[str, Any] = {"epoch": 0, "best": -torch.inf, "best_weights": None}
    if checkpoint := checkpoint_store.load_state("fit"):
        progress = checkpoint["done"]
        for name, component in components.items():
            component.load_state_dict(checkpoint[name])
        _set_random_state(checkpoint["random"], rng)

    for epoch in range(progress["epoch"] + 1, epochs + 1):
        model.train()
        mean_loss = _train_epoch(model, make_batches(), compute_loss, optimizer, schedule, max_grad_norm)
        metrics = {"train/loss": mean_loss}
        model.eval()
        if validate:
            with torch.no_grad():
                metrics |= validate()

        progress["epoch"] = epoch
        if selection_metric and metrics[selection_metric] > progress["best"]:
            progress["best"] = metrics[selection_metric]
            progress["best_weights"] = deepcopy(model.state_dict())
            progress["kept"] = epoch
        metrics[SELECTED_EPOCH_METRIC] = float(progress.get("kept", epoch))
        checkpoint_store.log_metrics(metrics, epoch)
        state_dicts = {name: component.state_dict() for name, component in components.items()}
        checkpoint_store.save_state("fit", state_dicts | {"done": progress, "random": _get_random_state(rng)})

    model.eval()
    if progress["best_weights"]:
        model.load_state_dict(progress["best_weights"])


def _train_epoch[Batch](
    model: nn.Module,
    batches: Iterable[Batch],
    compute_loss: Callable[[Batch], Tensor],
    optimizer: torch.optim.Optimizer,
    schedule: LRScheduler | None,
    max_grad_norm: float | None,
) -> float:
    """Take an optimizer step on each of `batches` whose gradient is finite, and return the mean loss of those."""
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = compute_loss(batch)
        loss.backward()
        gradient_norm = _clip_gradients(model, max_grad_norm)
        if gradient_norm.isfinite():
            optimizer.step()
            losses.append(loss.detach())
        if schedule:
            schedule.step()
    if not losses:
        raise InputError(f"every gradient of {type(model).__name__} was NaN or infinite, so it cannot learn")
    return float(torch.stack(losses).mean())


def _clip_gradients(model: nn.Module, max_grad_norm: float | None) -> Tensor:
    """Clip the gradients of `model` if `max_grad_norm` is set, and return their total norm before clipping."""
    if max_grad_norm:
        return nn.utils.clip_grad_norm_(model.parameters(), max_grad_norm)
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    return nn.utils.get_total_norm(gradients)


def _get_random_state(rng: random.Random | None) -> tuple:
    """Return the states of PyTorch's CPU generator, of its CUDA generators, and of `rng`."""
    cuda_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    python_state = rng.getstate() if rng else None
    return torch.get_rng_state(), cuda_states, python_state


def _set_random_state(state: tuple, rng: random.Random | None) -> None:
    """Restore a `state` from `_get_random_state`, which may come from a machine with more GPUs."""
    cpu_state, cuda_states, python_state = state
    torch.set_rng_state(cpu_state)
    torch.cuda.set_rng_state_all(cuda_states[: torch.cuda.device_count()])
    if rng:
        rng.setstate(python_state)
