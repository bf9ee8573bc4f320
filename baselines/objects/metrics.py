"""Metrics of compositionality and generalization, which need objects that are enumerable tuples of attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refgame.agents import Listener, Speaker
from refgame.agents.base import call_listen, get_agent_device
from refgame.agents.llm.base import find_prompted_agents
from refgame.agents.loading import make_noise
from refgame.agents.objects.networks import AttributeListener
from refgame.agents.rollout import RoundBatch
from refgame.experiments.metrics.compositionality import (
    compute_bosdis,
    compute_length_frequency_correlation,
    compute_posdis,
)
from refgame.games import Dice, Messages, Rounds
from refgame.games.kit import SPLITS

# Per cell of the contingency table of two attributes. With fewer, sampling noise inflates the mutual information.
_MIN_ROUNDS_PER_CELL = 10
# The limit on the targets from each split, and on the candidates of a listener that is not an `AttributeListener`.
_MAX_OBJECT_COUNT = 10_000
_MESSAGE_BATCH_SIZE = 16  # messages that are scored against all objects at once
_MAX_SAMPLED_CONTEXTS = 256


def compute_sample_metrics(
    game: Any, messages: Sequence[Sequence[str]], targets: Tensor, is_full_sample: bool
) -> dict[str, Any]:
    """Return the language metrics of `messages` about `targets [message, feature]`, which are one-hot attributes.

    `posdis` and `bosdis` are None if the targets are not the game's generated objects, or if there are too few.
    """
    object_game = game.wrapped_game
    value_counts = list(object_game.attributes)
    undefined_metrics = {"posdis": None, "bosdis": None}
    # Objects from a user's table can have other attributes.
    one_hots = targets.split(value_counts, -1) if targets.shape[-1] == sum(value_counts) else []
    if not one_hots or not all((one_hot.sum(-1) == 1).all() for one_hot in one_hots):
        return undefined_metrics
    objects = np.stack([one_hot.argmax(-1) for one_hot in one_hots], 1)  # [message, attribute]
    metrics = _compute_language_metrics(game, objects, Messages.from_words(messages))
    if object_game.zipf:
        metrics["success_without_words"] = object_game.compute_prior_only_success()
    if len(messages) < _MIN_ROUNDS_PER_CELL * max(value_counts) ** 2:
        metrics |= undefined_metrics
    return metrics


def compute_held_out_metrics(
    game: Any, speaker: Speaker, listener: Listener, split: str, noise: float
) -> dict[str, Any]:
    """Return the result of `compute_held_out_success` on `split`, and the number of objects that it evaluates."""
    object_count = min(len(game.wrapped_game.objects_by_split[split]), _MAX_OBJECT_COUNT)
    return {
        "held_out_success": compute_held_out_success(game, speaker, listener, split, noise),
        "held_out_objects": object_count,
    }


def compute_held_out_success(
    game: Any, speaker: Speaker, listener: Listener, split: str, noise: float = 0.0
) -> float | None:
    """Return the fraction of the objects of `split` that `listener` identifies among all objects, under `noise`.

    Return None if `split` is empty, or if `listener` would have to score more than `_MAX_OBJECT_COUNT` candidates, or
    to read all objects in a prompt.
    """
    objects_by_split = game.wrapped_game.objects_by_split
    targets = objects_by_split[split][:_MAX_OBJECT_COUNT]  # [target, attribute]
    all_objects = np.concatenate(list(objects_by_split.values()))
    has_too_many_candidates = len(all_objects) > _MAX_OBJECT_COUNT and not isinstance(listener, AttributeListener)
    if not len(targets) or has_too_many_candidates or find_prompted_agents(listener):
        return None
    round_batch = _build_rounds_for_targets(game, targets, speaker, noise)
    received_messages = round_batch.transmit_messages(round_batch.run_speaker(speaker))
    dice = round_batch.dice.fork("among all")
    predicted_objects = _predict_objects(game, listener, received_messages, all_objects, dice)
    return float((predicted_objects == targets).all(1).mean())


@torch.no_grad()
def _predict_objects(
    game: Any, listener: Listener, messages: Messages, all_objects: np.ndarray, dice: Dice
) -> np.ndarray:
    """Return the most probable of `all_objects` for each of `messages`, as `[message, attribute]` values."""
    if isinstance(listener, AttributeListener):
        # It scores attributes independently, so the best object has the best value of each attribute.
        values = [dice.sample_argmax(scores[:, 0]) for scores in listener.compute_attribute_scores(messages)]
        return torch.stack(values, 1).cpu().numpy()
    context = game.make_context([game.wrapped_game.format_objects(all_objects)]).to(dice.keys.device)
    log_probs = []
    for rows in torch.arange(len(messages.tokens)).split(_MESSAGE_BATCH_SIZE):
        batch = messages[rows].rearrange_batch("r 1 -> 1 r")  # several messages about the one context
        log_probs.append(call_listen(listener, context, batch, dice[:1])[0])
    choices = dice.sample_argmax(torch.cat(log_probs))
    return all_objects[choices.cpu().numpy()]


def compute_full_language_metrics(game: Any, speaker: Speaker) -> dict[str, Any]:
    """Return the language metrics of the best message of `speaker` about each object of every split."""
    objects = np.concatenate([game.wrapped_game.objects_by_split[split][:_MAX_OBJECT_COUNT] for split in SPLITS])
    texts = _build_rounds_for_targets(game, objects, speaker).run_speaker(speaker).texts()
    return _compute_language_metrics(game, objects, game.read(texts))


def _compute_language_metrics(game: Any, objects: np.ndarray, messages: Messages) -> dict[str, Any]:
    """Return the disentanglement of `messages` about `objects [message, attribute]`.

    If the targets follow a power law, also return the correlation of message length with target frequency.
    """
    object_game = game.wrapped_game
    metrics = {"posdis": compute_posdis(objects, messages), "bosdis": compute_bosdis(objects, messages)}
    if object_game.zipf:
        object_ids = np.ravel_multi_index(objects.T, object_game.attributes)
        frequencies = object_game.compute_target_probabilities()[object_ids]
        lengths = messages.lengths[:, 0].numpy()
        keep_mask = frequencies > 0
        metrics["length_against_frequency"] = compute_length_frequency_correlation(
            object_ids[keep_mask], frequencies[keep_mask], lengths[keep_mask]
        )
    return metrics


def _build_rounds_for_targets(game: Any, targets: np.ndarray, speaker: Speaker, noise: float = 0.0) -> RoundBatch:
    """Return a round for each of `targets [round, attribute]`, with the target at index 0, on the device of `speaker`.

    The distractors come from contexts that `game` samples, because a speaker may depend on them.
    """
    device = get_agent_device(speaker)
    dice = Dice.for_episodes(0, range(len(targets)), device).fork("every object")
    sampled_contexts = game.names(game.deal(dice[:_MAX_SAMPLED_CONTEXTS]).context)
    distractor_count = game.context_size - 1
    candidate_names = []
    for row, target_name in enumerate(game.wrapped_game.format_objects(targets)):
        sampled_names = sampled_contexts[row % len(sampled_contexts)]
        distractor_names = [name for name in sampled_names if name != target_name][:distractor_count]
        candidate_names.append([target_name, *distractor_names])
    zeros = torch.zeros(len(targets), dtype=torch.long)  # the index of both the target and the condition
    rounds = Rounds(game.make_context(candidate_names), zeros, zeros, game.conditions).to(device)
    return RoundBatch(game, rounds, dice, make_noise(speaker, game, noise))
