"""The grid game's base speaker S0."""

import math

import torch
from torch import Tensor, nn

from refgame.agents.nn.decoder import LSTMSpeaker
from refgame.agents.nn.kernels import Linear, run_lstm_packed
from refgame.agents.nn.prefix_cache import State, StepFunction
from refgame.games import Context
from refgame.games.grids.sampling import CELL_COUNT

from .cells import CellEncoder

_LOCATION_SCALE = 4.0  # lets the attention become sharp early in training


class GridSpeaker(LSTMSpeaker):
    """An LSTM decoder that attends to the target's cells, so that one message can describe several of them.

    With each cell's contrastive encoding e_c, and a learned embedding of its position:

        v_c = e_c + position_c
        sᵢ = LSTM([embedding(uᵢ₋₁); summary(mean_c v_c)], sᵢ₋₁)
        aᵢ = Σ_c softmax(4 · location(sᵢ) + query(sᵢ) · v / √width)[c] · v_c
        S(u | t) = Πᵢ softmax(output(tanh(combine([sᵢ; aᵢ]))))[uᵢ]

    `LSTMSpeaker` documents the arguments.
    """

    architecture = "grid-speaker"

    def __init__(self, words: list[str], width: int = 80, dropout: float = 0.2, line_break: str | None = None) -> None:
        super().__init__(words, width, dropout, line_break)
        self.encoder = CellEncoder(width, is_contrastive=True)
        self.positions = nn.Parameter(0.5 * torch.randn(CELL_COUNT, width))
        self.summary = Linear(width, width)
        self.location = Linear(width, CELL_COUNT)
        self.query = Linear(width, width)
        self.combine = Linear(2 * width, width)

    def encode_context(self, context: Context, target: Tensor) -> Tensor:
        """Return v as `[round, cell, width]`."""
        target_first_order = (target[:, None] + torch.arange(context.size, device=context.device)) % context.size
        features = context.reorder_candidates(target_first_order).features
        return self.encoder(features, first_only=True)[:, 0] + self.positions

    def compute_logits(self, context_embeddings: Tensor, previous_tokens: Tensor, lengths: Tensor) -> Tensor:
        """Return the logits `[step, token]`, as `LSTMSpeaker` does. `context_embeddings` is v of each message."""
        summaries = self.summary(context_embeddings.mean(1))  # [message, width]
        token_embeddings = self.dropout(self.embedding(previous_tokens))
        inputs = torch.cat([token_embeddings, summaries.repeat_interleave(lengths, 0)], -1)
        outputs = run_lstm_packed(self.decoder, inputs, lengths)  # [step, width]
        attended_outputs = self._attend_to_cells(outputs, context_embeddings.repeat_interleave(lengths, 0))
        return self.output(self.dropout(attended_outputs))

    def make_step_function(self, context_embeddings: Tensor) -> StepFunction:
        """Return a function that advances the decoder by one token. Its state is the attended output and the LSTM's."""
        step_lstm = super().make_step_function(self.summary(context_embeddings.mean(1)))

        def step_decoder(context_indices: Tensor, last_tokens: Tensor, state: State | None) -> State:
            output, lstm_cell = step_lstm(context_indices, last_tokens, state[1:] if state else None)
            attended_output = self._attend_to_cells(output, context_embeddings.index_select(0, context_indices))
            return attended_output, output, lstm_cell

        return step_decoder

    def _attend_to_cells(self, outputs: Tensor, cell_embeddings: Tensor) -> Tensor:
        """Return tanh(combine([s; a])) for the LSTM's `outputs [step, width]` and v as `[step, cell, width]`."""
        queries = self.query(outputs)[:, None] / math.sqrt(outputs.shape[-1])
        attention_logits = _LOCATION_SCALE * self.location(outputs) + (queries * cell_embeddings).sum(-1)
        attention_weights = attention_logits.softmax(-1)  # [step, cell]
        attended_cells = (attention_weights[..., None] * cell_embeddings).sum(1)
        return self.combine(torch.cat([outputs, attended_cells], -1)).tanh()
