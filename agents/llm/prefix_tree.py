"""Runs a causal network on a batch of token sequences, and computes a prefix that several of them share only once.

The positions are divided into *segments*. Each is one call of the network, with one row for each distinct prefix, and
with the key-value cache of that prefix. Sequences are padded on the right, where a causal network needs no mask.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refgame.utils.errors import InputError

_PADDING = -1
_CALL_COST_IN_TOKENS = {"cpu": 32, "cuda": 2048}  # the time of one more call of the network, by device type


@dataclass(frozen=True)
class SegmentOutput:
    """The network's output for one segment."""

    positions: slice  # those that `logits` covers: the end of the segment
    logits: Tensor  # [prefix, position, token]
    prefix_indices: Tensor  # [sequence], each sequence's row in `logits` and `cache`; arbitrary if it has ended
    cache: Any


def run_segments(
    forward: Callable[..., Any],
    sequences: Sequence[Sequence[int]],
    first_logit_position: int,
    picture_inputs: dict[str, Any],
    device: torch.device,
) -> Iterator[SegmentOutput]:
    """Run `forward` on `sequences`, and yield the output of each segment that reaches `first_logit_position`.

    Args:
        forward: calls the network with keyword arguments.
        sequences: token ids. Only neighbours share a prefix, so they should be sorted.
        first_logit_position: logits before this position are not computed.
        picture_inputs: the network's inputs for pictures, all of which must be in the prefix of every sequence.
        device: where the network is.
    """
    tokens = pad_sequences(sequences, _PADDING)  # [sequence, position]
    is_new_prefix = np.ones(tokens.shape, bool)  # whether the tokens up to a position differ from the previous row's
    is_new_prefix[1:] = np.logical_or.accumulate(tokens[1:] != tokens[:-1], axis=1)
    is_unfinished = tokens != _PADDING
    call_cost = _CALL_COST_IN_TOKENS["cuda" if device.type == "cuda" else "cpu"]

    cache = None
    prefix_indices = np.zeros(len(tokens), np.int64)
    for start, stop in _plan_segments(is_new_prefix, is_unfinished, call_cost):
        row_mask = is_new_prefix[:, stop - 1] & is_unfinished[:, start]
        if cache is not None:
            cache.reorder_cache(torch.from_numpy(prefix_indices[row_mask]).to(device))
        prefix_indices = (row_mask.cumsum() - 1).clip(0)
        input_ids = torch.from_numpy(tokens[row_mask, start:stop].clip(0)).to(device)
        # Inputs such as `token_type_ids` have a value for each token.
        extra_inputs = {
            name: value[:, :stop] if name.endswith("type_ids") else value
            for name, value in picture_inputs.items()
            if start == 0
        }
        logit_count = max(stop - max(start, first_logit_position), 1)
        output = forward(input_ids=input_ids, cache=cache, use_cache=True, logits_to_keep=logit_count, **extra_inputs)
        cache = getattr(output, "cache", None)
        if cache is None:
            raise InputError("this hf: model keeps no cache of earlier tokens, so it is not a causal language model")
        if stop > first_logit_position:
            logits = output.logits[:, -logit_count:]
            positions = slice(stop - logit_count, stop)
            yield SegmentOutput(positions, logits, torch.from_numpy(prefix_indices).to(device), cache)


def _plan_segments(is_new_prefix: np.ndarray, is_unfinished: np.ndarray, call_cost: int) -> Iterator[tuple[int, int]]:
    """Yield the start and stop position of each segment. Both masks are `[sequence, position]`.

    A segment ends where its redundant tokens would exceed `call_cost`. The prefix of all sequences is one segment.
    """
    prefix_counts = (is_new_prefix & is_unfinished).sum(0)  # [position]
    start = 0
    for position in range(1, len(prefix_counts)):
        row_count = (is_new_prefix[:, position] & is_unfinished[:, start]).sum()
        redundant_count = row_count * (position + 1 - start) - prefix_counts[start : position + 1].sum()
        if redundant_count > call_cost or (start == 0 and row_count > 1):
            yield start, position
            start = position
    yield start, len(prefix_counts)


def pad_sequences(sequences: Sequence[Sequence[int]], padding: int) -> np.ndarray:
    """Return `sequences` as an array `[sequence, position]` with at least one position, padded with `padding`."""
    tokens = np.full((len(sequences), max(1, *map(len, sequences))), padding, np.int64)
    for row, sequence in zip(tokens, sequences, strict=True):
        row[: len(sequence)] = sequence
    return tokens
