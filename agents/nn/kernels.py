"""Chunk sizes and faster versions of PyTorch operations.

They change results only by floating-point rounding, except that `Dropout` draws different random masks.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from refgame.games import Context

_CANDIDATE_CHUNK_SIZE = 2048
_GPU_CHUNK_FACTOR = 512
_MAX_PADDING_RATIO = 4  # of a sequence's padded length to its length
_ONEDNN_ROW_MULTIPLE = 64  # oneDNN compiles a kernel for each new shape, so row counts are padded to a multiple of this
_ONEDNN_MIN_COST = 2**22  # in multiplications
_OUTPUT_WRITE_COST = 32  # writing one output element takes as long as this many multiplications
_DROPOUT_LEVEL_COUNT = 2**15  # `Dropout` uses 15 random bits for each element


def get_chunk_size(cpu_chunk_size: int, device: torch.device) -> int:
    """Return `cpu_chunk_size`, which fits a CPU's cache, or on a GPU `device` a multiple that saturates it."""
    return cpu_chunk_size * _GPU_CHUNK_FACTOR if device.type == "cuda" else cpu_chunk_size


def map_chunks(function: Callable[[slice], Tensor], context: Context) -> Tensor:
    """Call `function` on consecutive slices of the rounds of `context`, and concatenate the results."""
    chunk_size = get_chunk_size(_CANDIDATE_CHUNK_SIZE, context.device) // context.size + 1  # in rounds
    return torch.cat([function(slice(start, start + chunk_size)) for start in range(0, len(context), chunk_size)])


def run_lstm_packed(lstm: nn.Module, inputs: Tensor, lengths: Tensor) -> Tensor:
    """Return the outputs `[step, width]` of `lstm` for `inputs [step, feature]`: sequences of `lengths`, concatenated.

    The sequences are grouped into buckets of similar length, and each bucket is padded to its longest sequence.
    """
    step_count = len(inputs)
    starts = lengths.cumsum(0) - lengths
    buckets = (lengths.double().log() / math.log(_MAX_PADDING_RATIO) - 1e-9).ceil()
    outputs = []
    output_steps = []  # the step of each row of `outputs`; `step_count` for padding, which therefore sorts last
    for bucket in buckets.unique():
        rows = (buckets == bucket).nonzero()[:, 0]
        positions = torch.arange(int(lengths[rows].max()), device=inputs.device)
        step_indices = starts[rows, None] + positions  # [sequence, position]
        step_mask = positions < lengths[rows, None]
        padded_inputs = nn.functional.embedding(step_indices * step_mask, inputs)  # [sequence, position, feature]
        outputs.append(lstm(padded_inputs)[0].flatten(0, 1))
        output_steps.append(step_indices.masked_fill(~step_mask, step_count).flatten())
    order = torch.cat(output_steps).argsort()[:step_count]
    return torch.cat(outputs).index_select(0, order)


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `nn.functional.linear(inputs, weight, bias)`.

    A large product without gradients on a CPU uses oneDNN, which is twice as fast on AMD processors.
    """
    row_count = inputs.shape[:-1].numel()
    cost = row_count * len(weight) * max(inputs.shape[-1], _OUTPUT_WRITE_COST)
    is_large = row_count > _ONEDNN_ROW_MULTIPLE / 2 and cost >= _ONEDNN_MIN_COST
    if not (is_large and _can_use_onednn(inputs)):
        return nn.functional.linear(inputs, weight, bias)
    rows = inputs.flatten(0, -2)
    padding_count = -row_count % _ONEDNN_ROW_MULTIPLE
    if padding_count:
        rows = nn.functional.pad(rows, (0, 0, 0, padding_count))
    outputs = torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weight, bias, "none", [], "")
    if padding_count:
        outputs = outputs[:row_count]
    return outputs.view(*inputs.shape[:-1], -1)


def _can_use_onednn(inputs: Tensor) -> bool:
    """Return whether oneDNN's linear kernel supports `inputs` in the current mode. It has no backward pass."""
    if torch.is_grad_enabled() or not inputs.is_cpu or inputs.dtype != torch.float32:
        return False
    return _has_onednn() and bool(torch.backends.mkldnn.enabled)


@cache
def _has_onednn() -> bool:
    """Return whether PyTorch has oneDNN's linear kernel. Its name is private, so a release may remove it."""
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Linear(nn.Linear):
    """An `nn.Linear` that uses `apply_linear`."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the outputs `[..., out_features]` for `inputs [..., in_features]`."""
        return apply_linear(inputs, self.weight, self.bias)


class Dropout(nn.Dropout):
    """An `nn.Dropout` that gets four mask elements from each random int64, since a CPU generates these slowly."""

    def forward(self, inputs: Tensor) -> Tensor:
        """In training mode, zero each element of `inputs` with probability `p`, and scale the others by 1 / (1 − p)."""
        if not (self.training and 0 < self.p < 1 and inputs.is_cpu):
            return super().forward(inputs)
        element_count = inputs.numel()
        random_int64 = torch.empty(element_count // 4 + 1, dtype=torch.long).random_()
        random_int16 = random_int64.view(torch.int16)[:element_count]
        # `random_` never sets an int64's sign bit, so only the low 15 bits are uniform in every int16.
        keep_mask = (random_int16 & (_DROPOUT_LEVEL_COUNT - 1)) >= round(self.p * _DROPOUT_LEVEL_COUNT)
        return inputs * keep_mask.view(inputs.shape).to(inputs.dtype).div_(1 - self.p)


def compute_tanh(inputs: Tensor) -> Tensor:
    """Return `inputs.tanh()`. On a CPU and without gradients it uses NumPy, which is ten times as fast."""
    if inputs.is_cpu and not inputs.requires_grad:
        return torch.from_numpy(np.tanh(inputs.numpy()))
    return inputs.tanh()


def compute_argmax(inputs: Tensor) -> Tensor:
    """Return `inputs.argmax(-1)`. On a CPU it uses NumPy, which is ten times as fast."""
    if inputs.is_cpu:
        return torch.from_numpy(inputs.numpy().argmax(-1))
    return inputs.argmax(-1)
