"""Batched scoring and generation of messages, for any autoregressive decoder.

The results equal those of a plain token-by-token loop, up to floating-point rounding.
"""

import math
from typing import Protocol

import torch
from torch import Tensor, nn

from refgame.agents.base import Decoding
from refgame.games import Dice, Messages, Vocabulary
from refgame.games.messages import find_first_occurrences

from .embeddings import compute_oov_penalty, remap_tokens
from .kernels import Dropout, Linear, apply_linear, compute_argmax
from .prefix_cache import END_TOKEN, PREFIX_SHARING_MIN_TOKENS, PrefixCache, StepFunction

_TOKEN_GROUP_SIZE = 32  # see `_sample_tokens`
_MAX_LOG2_TOTAL_WEIGHT = 60  # keeps sums of 2 ** logit well within the range of float32


class Decoder(Protocol):
    """What this module requires of a speaker. `LSTMSpeaker` implements it."""

    vocabulary: Vocabulary
    line_break: int | None  # the token that separates a person's chat messages within a round
    dropout: Dropout
    output: Linear  # logits of `END_TOKEN`, the vocabulary's words, and the unknown token, in that order

    def compute_logits(self, context_embeddings: Tensor, previous_tokens: Tensor, lengths: Tensor) -> Tensor:
        """Return the next-token logits at every position of a batch of messages (teacher forcing)."""

    def make_step_function(self, context_embeddings: Tensor) -> StepFunction:
        """Return a function that advances the decoder by one token, without dropout."""


def score_messages(
    decoder: Decoder,
    context_embeddings: Tensor,
    messages: Messages,
    max_words: int | None,
    trained_max_words: int | None = None,
) -> Tensor:
    """Return log S(u | t) as `[round, message]`. Each distinct message is decoded once in each round.

    Args:
        decoder: the speaker.
        context_embeddings: `[round, width]`.
        messages: `[round, message]`.
        max_words: if set, the result is the log probability that `generate_messages` samples the message under this
            limit. A message of exactly this length ends with probability 1, so its `END_TOKEN` is not scored.
        trained_max_words: the length at which `END_TOKEN` is not scored if `max_words` is None.
    """
    round_count = len(context_embeddings)
    unique_messages, message_indices = messages.find_unique_messages()
    round_indices = torch.arange(round_count, device=context_embeddings.device)
    round_indices = round_indices[:, None].expand_as(message_indices).flatten()
    # A pair is a distinct combination of a message and a round.
    first_indices, pair_indices = find_first_occurrences(message_indices.flatten() * round_count + round_indices)
    pair_messages = unique_messages[message_indices.flatten()[first_indices]]
    pair_rounds = round_indices[first_indices]

    tokens = nn.functional.pad(remap_tokens(pair_messages, decoder.vocabulary), (1, 1), value=END_TOKEN)
    lengths = pair_messages.lengths
    forced_end_length = max_words or trained_max_words or -1
    step_counts = lengths + (lengths != forced_end_length)  # the words, and `END_TOKEN` unless it is forced

    if decoder.dropout.training or step_counts.sum() < PREFIX_SHARING_MIN_TOKENS:
        score_pairs = _score_full_sequences
    else:
        score_pairs = _score_with_prefix_cache
    is_constrained = max_words is not None
    log_probs = score_pairs(decoder, context_embeddings, pair_rounds, tokens, step_counts, is_constrained)
    log_probs = log_probs - compute_oov_penalty(pair_messages, decoder.vocabulary)
    if max_words is not None:
        log_probs = log_probs.masked_fill(lengths > max_words, -torch.inf)
    return log_probs[pair_indices].view(message_indices.shape)


def generate_messages(
    decoder: Decoder, context_embeddings: Tensor, decoding: Decoding, dice: Dice, log_probs: Tensor | None = None
) -> Messages:
    """Return sampled or greedy messages `[round, decoding.count]`. A finished message leaves the batch.

    Args:
        decoder: the speaker.
        context_embeddings: `[round, width]`.
        decoding: the number of messages, their maximum length, and whether to sample.
        dice: one random stream for each round.
        log_probs: `[round, decoding.count]`. If provided, each message's log probability is added to it in place.
    """
    device = context_embeddings.device
    step_function = decoder.make_step_function(context_embeddings)
    weight, biases = _build_base2_output_layer(decoder, decoding.several_lines)
    message_dice = dice.streams(decoding.count)
    message_count = len(message_dice)
    tokens = torch.zeros(message_count, decoding.max_words, dtype=torch.long, device=device)
    cache = PrefixCache(torch.arange(message_count, device=device) // decoding.count, len(weight))

    for position in range(decoding.max_words):
        uniforms = message_dice[cache.active_indices].fork(position).uniform(2)  # [active message, 2]
        token_chunks = []
        for message_slice, prefix_rows, state in cache.iter_next_states(step_function):
            base2_logits = apply_linear(state[0], weight, biases[int(position == 0)])  # [prefix, token]
            if decoding.sample:
                next_tokens = _sample_tokens(base2_logits, prefix_rows, uniforms[message_slice])
            else:
                next_tokens = compute_argmax(base2_logits)[prefix_rows]
            if decoder.line_break is not None and not decoding.several_lines:
                next_tokens = next_tokens.masked_fill(next_tokens == decoder.line_break, END_TOKEN)
            if log_probs is not None:
                is_first = next_tokens.new_tensor(position) == 0
                logits = base2_logits * math.log(2)
                token_log_probs = _compute_sampling_log_probs(decoder, logits, prefix_rows, next_tokens, is_first)
                log_probs.view(-1).index_add_(0, cache.active_indices[message_slice], token_log_probs)
            token_chunks.append(next_tokens)
        next_tokens = torch.cat(token_chunks)
        tokens[cache.active_indices, position] = next_tokens
        if not cache.append_tokens(next_tokens, next_tokens != END_TOKEN):
            break
    return Messages(tokens.view(len(context_embeddings), decoding.count, -1), decoder.vocabulary).trim_padding()


def build_logit_mask(decoder: Decoder, several_lines: bool = False) -> Tensor:
    """Return the additive mask `[2, token]` of generation: row 1 for the first position, and row 0 for the others.

    Both rows exclude the unknown token. Row 1 prevents an empty message: it also excludes `END_TOKEN` and, unless
    `several_lines` is true, the line break.
    """
    logit_mask = decoder.output.bias.new_zeros(2, decoder.output.out_features)
    logit_mask[:, -1] = -torch.inf
    logit_mask[1, END_TOKEN] = -torch.inf
    if decoder.line_break is not None and not several_lines:
        logit_mask[1, decoder.line_break] = -torch.inf
    return logit_mask


def _build_base2_output_layer(decoder: Decoder, several_lines: bool) -> tuple[Tensor, Tensor]:
    """Return the output layer's weight `[token, width]` and its masked biases `[2, token]`, for `_sample_tokens`.

    Both are divided by ln 2, because `exp2` is faster than `exp`, and padded to a multiple of `_TOKEN_GROUP_SIZE`.
    """
    padding_count = -decoder.output.out_features % _TOKEN_GROUP_SIZE
    weight = nn.functional.pad(decoder.output.weight, (0, 0, 0, padding_count))
    biases = decoder.output.bias + build_logit_mask(decoder, several_lines)
    biases = nn.functional.pad(biases, (0, padding_count), value=-torch.inf)
    return weight / math.log(2), biases / math.log(2)


def _score_full_sequences(
    decoder: Decoder,
    context_embeddings: Tensor,
    round_indices: Tensor,
    tokens: Tensor,
    step_counts: Tensor,
    is_constrained: bool,
) -> Tensor:
    """Return log probabilities `[message]` from one call of `decoder.compute_logits`, which applies dropout.

    Args:
        decoder: the speaker.
        context_embeddings: `[round, width]`.
        round_indices: `[message]`, indices into `context_embeddings`.
        tokens: `[message, position]`, with `END_TOKEN` before and after each message.
        step_counts: `[message]`, the number of tokens to score.
        is_constrained: whether to apply the logit mask and the line-break rule of `generate_messages`.
    """
    device = round_indices.device
    step_mask = torch.arange(tokens.shape[1], device=device) < step_counts[:, None]
    rows, positions = step_mask.nonzero(as_tuple=True)  # [step]
    message_contexts = context_embeddings.index_select(0, round_indices)
    logits = decoder.compute_logits(message_contexts, tokens[rows, positions], step_counts)  # [step, token]
    next_tokens = tokens[rows, positions + 1]
    if is_constrained:
        is_first = positions == 0
        logits = logits + build_logit_mask(decoder)[is_first.long()]
        step_indices = torch.arange(len(rows), device=device)
        log_probs = _compute_sampling_log_probs(decoder, logits, step_indices, next_tokens, is_first)
    else:
        log_probs = -nn.functional.cross_entropy(logits, next_tokens, reduction="none")
    return log_probs.new_zeros(len(round_indices)).index_add(0, rows, log_probs)


def _score_with_prefix_cache(
    decoder: Decoder,
    context_embeddings: Tensor,
    round_indices: Tensor,
    tokens: Tensor,
    step_counts: Tensor,
    is_constrained: bool,
) -> Tensor:
    """Return the result of `_score_full_sequences` without dropout, decoding each distinct prefix once."""
    output = decoder.output
    step_function = decoder.make_step_function(context_embeddings)
    cache = PrefixCache(round_indices, output.out_features)
    biases = output.bias + build_logit_mask(decoder) if is_constrained else output.bias.expand(2, -1)
    log_probs = []
    message_indices = []  # of each element of `log_probs`
    for position, column in enumerate(tokens.T[1:]):
        next_tokens = column[cache.active_indices]
        is_first = torch.tensor(position == 0, device=round_indices.device)
        for message_slice, prefix_rows, state in cache.iter_next_states(step_function):
            logits = apply_linear(state[0], output.weight, biases[int(position == 0)])  # [prefix, token]
            chunk_tokens = next_tokens[message_slice]
            if is_constrained:
                log_probs.append(_compute_sampling_log_probs(decoder, logits, prefix_rows, chunk_tokens, is_first))
            else:
                log_probs.append(logits.log_softmax(-1)[prefix_rows, chunk_tokens])
        message_indices.append(cache.active_indices)
        if not cache.append_tokens(next_tokens, step_counts[cache.active_indices] > position + 1):
            break
    totals = context_embeddings.new_zeros(len(round_indices))
    return totals.index_add(0, torch.cat(message_indices), torch.cat(log_probs))


def _compute_sampling_log_probs(
    decoder: Decoder, logits: Tensor, rows: Tensor, tokens: Tensor, is_first: Tensor
) -> Tensor:
    """Return the log probability that generation emits each of `tokens`, given the masked `logits[rows]`.

    Generation replaces a line break with `END_TOKEN`, so `END_TOKEN` has the probability of both, and the line break
    has none. `is_first` marks the tokens at position 0, where both are masked.
    """
    if decoder.line_break is None:
        return logits.log_softmax(-1)[rows, tokens]
    columns = torch.stack([tokens, torch.full_like(tokens, decoder.line_break)])
    token_log_probs, line_break_log_probs = logits.log_softmax(-1)[rows, columns]
    # The value at position 0 is unused, but logaddexp(−∞, −∞) would make the gradient NaN.
    end_log_probs = token_log_probs.logaddexp(line_break_log_probs.masked_fill(is_first, 0))
    log_probs = token_log_probs.where(is_first | (tokens != END_TOKEN), end_log_probs)
    return log_probs.masked_fill(tokens == decoder.line_break, -torch.inf)


def _sample_tokens(base2_logits: Tensor, rows: Tensor, uniforms: Tensor) -> Tensor:
    """Sample a token for each of `rows`, with probability proportional to 2 ** `base2_logits[row]`.

    `uniforms [len(rows), 2]` select a group of `_TOKEN_GROUP_SIZE` tokens, and then a token in that group. These two
    short cumulative sums are much faster than one over the whole vocabulary, or than `torch.multinomial`.
    """
    token_weights = base2_logits.exp2().view(-1, _TOKEN_GROUP_SIZE)  # [prefix * group, token in group]
    group_weights = token_weights @ token_weights.new_ones(_TOKEN_GROUP_SIZE)
    group_cdf = group_weights.view(len(base2_logits), -1).cumsum(-1)  # [prefix, group]
    if group_cdf[:, -1].log2().abs().max() > _MAX_LOG2_TOTAL_WEIGHT:
        # The weights may have overflowed or underflowed: shift each row's maximum to 0, and start again.
        max_logits = base2_logits.amax(-1, keepdim=True)
        if max_logits.abs().max() > 1:
            return _sample_tokens(base2_logits - max_logits, rows, uniforms)
    groups = _invert_cdf(group_cdf.index_select(0, rows), uniforms[:, 0])
    token_cdf = token_weights.index_select(0, rows * group_cdf.shape[1] + groups).cumsum(-1)
    return groups * _TOKEN_GROUP_SIZE + _invert_cdf(token_cdf, uniforms[:, 1])


def _invert_cdf(cdf: Tensor, quantiles: Tensor) -> Tensor:
    """Return the index at which each row of the unnormalized `cdf [row, option]` reaches `quantiles [row]`."""
    return torch.searchsorted(cdf, quantiles[:, None] * cdf[:, -1:])[:, 0]
