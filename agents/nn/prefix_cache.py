"""Prefix sharing: run an LSTM over many messages one token at a time, with one state for each distinct prefix.

Messages with the same context and the same first tokens have the same LSTM state, so that state is computed once.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from refgame.games.messages import PAD_TOKEN_ID

from .kernels import apply_linear, compute_tanh, get_chunk_size

END_TOKEN = PAD_TOKEN_ID  # follows a message's last word, and is also the decoder's start token
PREFIX_SHARING_MIN_TOKENS = 256  # for a batch with fewer tokens, `nn.LSTM` is faster
_PREFIX_CHUNK_SIZE = 1024

State = tuple[Tensor, ...]  # tensors `[prefix, width]`: the LSTM's output, its cell, and optionally more
# (context indices `[prefix]`, last tokens `[prefix]`, the state before those tokens or None at the start) -> new state
StepFunction = Callable[[Tensor, Tensor, State | None], State]
# (gate pre-activations `[row, 4 * width]`, cell `[row, width]`) -> (output, new cell)
CellFunction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class PrefixCache:
    """The distinct prefixes of a batch of unfinished messages, and their LSTM states.

    A caller alternates between `iter_next_states` and `append_tokens`. The parent of a prefix is that prefix without
    its last token.

    Args:
        context_indices: `[message]`. Only messages with the same index can share a prefix.
        token_count: an exclusive upper bound on token ids.
    """

    def __init__(self, context_indices: Tensor, token_count: int) -> None:
        self.token_count = token_count
        # `active_indices [active message]`: each unfinished message's index in the batch, sorted by prefix.
        sorted_contexts, self.active_indices = context_indices.sort(stable=True)
        # `context_indices [prefix]`: each prefix's context. `prefix_indices [active message]`: each message's prefix.
        self.context_indices, self.prefix_indices = sorted_contexts.unique_consecutive(return_inverse=True)
        self.parent_indices = torch.zeros_like(self.context_indices)  # [prefix]
        self.last_tokens = torch.full_like(self.context_indices, END_TOKEN)  # [prefix]
        self.state: State = ()  # a row for each prefix after `iter_next_states`; for each parent after `append_tokens`

    def iter_next_states(self, step_function: StepFunction) -> Iterator[tuple[slice, Tensor, State]]:
        """Feed each prefix's last token to `step_function`, in chunks, and update `state` after the last chunk.

        For each chunk of prefixes, yield the slice of `active_indices` that has them, each of those messages' row in
        the chunk, and the chunk's new state.
        """
        chunk_size = get_chunk_size(_PREFIX_CHUNK_SIZE, self.active_indices.device)
        prefix_starts = range(0, len(self.context_indices), chunk_size)
        message_starts = [0]
        if len(prefix_starts) > 1:
            boundaries = self.prefix_indices.new_tensor(prefix_starts)
            message_starts = torch.searchsorted(self.prefix_indices, boundaries).tolist()
        message_slices = map(slice, message_starts, [*message_starts[1:], None], strict=True)

        chunk_states = []
        for start, message_slice in zip(prefix_starts, message_slices, strict=True):
            chunk = slice(start, start + chunk_size)
            parent_state = tuple(tensor.index_select(0, self.parent_indices[chunk]) for tensor in self.state)
            state = step_function(self.context_indices[chunk], self.last_tokens[chunk], parent_state or None)
            chunk_states.append(state)
            yield message_slice, self.prefix_indices[message_slice] - start, state

        if len(chunk_states) > 1:
            self.state = tuple(map(torch.cat, zip(*chunk_states, strict=True)))
        else:
            self.state = chunk_states[0]

    def append_tokens(self, tokens: Tensor, continue_mask: Tensor) -> bool:
        """Append `tokens` to the messages in `continue_mask`, drop the others, and return whether any message remains.

        `tokens` and `continue_mask` are `[active message]`.
        """
        continuing_rows = continue_mask.nonzero()[:, 0]
        keys = self.prefix_indices * self.token_count + tokens  # encodes the pair (parent, last token)
        sorted_keys, order = keys[continuing_rows].sort(stable=True)
        unique_keys, self.prefix_indices = sorted_keys.unique_consecutive(return_inverse=True)
        self.active_indices = self.active_indices[continuing_rows[order]]
        self.parent_indices = unique_keys // self.token_count
        self.last_tokens = unique_keys % self.token_count
        self.context_indices = self.context_indices[self.parent_indices]
        return len(continuing_rows) > 0


def apply_lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Return the output h' and the cell c' after one step of `nn.LSTM`, both `[row, width]`.

    `gates [row, 4 * width]` holds the pre-activations i, f, g and o, and `cell` is c:

        c' = σ(f) ⊙ c + σ(i) ⊙ tanh(g)
        h' = σ(o) ⊙ tanh(c')
    """
    input_gate, forget_gate, _, output_gate = gates.sigmoid().chunk(4, -1)
    cell = torch.addcmul(forget_gate * cell, input_gate, compute_tanh(gates.chunk(4, -1)[2]))
    return output_gate * compute_tanh(cell), cell


def make_lstm_step_function(
    lstm: nn.LSTM,
    token_embeddings: Tensor,
    context_embeddings: Tensor | None = None,
    cell_function: CellFunction = apply_lstm_cell,
    direction_suffix: str = "",
) -> StepFunction:
    """Return a function that advances `lstm` by one token.

    The gates are linear in the input, so the contribution of each token and of each context is computed once, here.

    Args:
        lstm: a one-layer LSTM. Its input is a token's embedding, followed by its context's if there is one.
        token_embeddings: `[token, width]`.
        context_embeddings: `[context, width]`.
        cell_function: computes the output and the new cell from the gates.
        direction_suffix: "_reverse" selects the backward weights of a bidirectional `lstm`.
    """
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    parameters = [lstm.get_parameter(f"{name}_l0{direction_suffix}") for name in names]
    input_weight, hidden_weight, input_bias, hidden_bias = parameters
    weight_blocks = input_weight.tensor_split([token_embeddings.shape[1]], 1)
    token_weight, context_weight = (block.contiguous() for block in weight_blocks)
    token_gates = apply_linear(token_embeddings, token_weight, input_bias + hidden_bias)  # [token, 4 * width]
    context_gates = None if context_embeddings is None else apply_linear(context_embeddings, context_weight)

    def step_lstm(context_indices: Tensor, last_tokens: Tensor, state: State | None) -> State:
        gates = token_gates.index_select(0, last_tokens)  # [prefix, 4 * width]
        if context_gates is not None:
            gates += context_gates.index_select(0, context_indices)
        if state is None:
            return cell_function(gates, gates.new_zeros(len(gates), lstm.hidden_size))
        output, cell = state[:2]
        gates += apply_linear(output, hidden_weight)
        return cell_function(gates, cell)

    return step_lstm


def run_bilstm_with_prefix_cache(
    lstm: nn.LSTM, token_embeddings: Tensor, tokens: Tensor, lengths: Tensor, pooled: bool
) -> Tensor:
    """Return the encodings `[message, 2 * width]` of a bidirectional LSTM: the forward half, then the backward half.

    Args:
        lstm: a one-layer bidirectional LSTM.
        token_embeddings: `[token, input width]`.
        tokens: `[message, position]`, indices into `token_embeddings`.
        lengths: `[message]`, each at least 1.
        pooled: whether to return each unit's maximum over the positions, instead of its final output.
    """
    positions = torch.arange(tokens.shape[1], device=tokens.device)
    reversed_tokens = tokens.gather(1, (lengths[:, None] - 1 - positions).relu())
    encodings = []
    output_rows = []  # of each encoding, in a tensor `[message * direction, width]`
    for direction, (suffix, direction_tokens) in enumerate([("", tokens), ("_reverse", reversed_tokens)]):
        step_function = make_lstm_step_function(lstm, token_embeddings, direction_suffix=suffix)
        if pooled:
            step_function = _add_max_pooling(step_function)
        cache = PrefixCache(torch.zeros_like(lengths), len(token_embeddings))
        for position, column in enumerate(direction_tokens.T.contiguous()):
            if not cache.append_tokens(column[cache.active_indices], lengths[cache.active_indices] > position):
                break
            for _ in cache.iter_next_states(step_function):
                pass  # exhausting the iterator updates `cache.state`
            finished_rows = (lengths[cache.active_indices] == position + 1).nonzero()[:, 0]
            prefix_encodings = cache.state[2 if pooled else 0]
            encodings.append(prefix_encodings.index_select(0, cache.prefix_indices[finished_rows]))
            output_rows.append(2 * cache.active_indices[finished_rows] + direction)
    order = torch.cat(output_rows).argsort()
    return torch.cat(encodings).index_select(0, order).view(len(tokens), -1)


def compute_last_lstm_output(lstm: nn.LSTM, inputs: Tensor) -> Tensor:
    """Return `lstm(inputs)[0][:, -1]`, of shape `[row, width]`, for `inputs [row, position, feature]`.

    For many short sequences, an explicit loop over the positions is faster than `nn.LSTM`.
    """
    if lstm.training or type(lstm) is not nn.LSTM or inputs.shape[:2].numel() < PREFIX_SHARING_MIN_TOKENS:
        return lstm(inputs)[0][:, -1]
    input_weight, hidden_weight, input_bias, hidden_bias = lstm.parameters()
    output = None
    cell = inputs.new_zeros(len(inputs), lstm.hidden_size)
    for step_inputs in inputs.transpose(0, 1).contiguous():
        gates = apply_linear(step_inputs, input_weight, input_bias + hidden_bias)
        if output is not None:
            gates = gates + apply_linear(output, hidden_weight)
        output, cell = apply_lstm_cell(gates, cell)
    assert output is not None
    return output


def _add_max_pooling(step_function: StepFunction) -> StepFunction:
    """Wrap `step_function` so that its state has a third tensor: the running maximum of the output."""

    def step_and_pool(context_indices: Tensor, last_tokens: Tensor, state: State | None) -> State:
        output, cell = step_function(context_indices, last_tokens, state)
        running_max = output if state is None else output.maximum(state[2])
        return output, cell, running_max

    return step_and_pool
