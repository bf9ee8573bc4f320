"""Speakers of the colour game. Each adds a colour encoder to `LSTMSpeaker`, which documents the arguments."""

import torch
from torch import Tensor, nn

from refgame.agents.nn.decoder import LSTMSpeaker
from refgame.agents.nn.prefix_cache import compute_last_lstm_output
from refgame.games import Context
from refgame.games.rounds import gather_rows

from .features import FOURIER_DIM, ContrastEncoder, compute_speaker_fourier_features


class SequenceSpeaker(LSTMSpeaker):
    """The base speaker S0 of Monroe et al. (2017), "Colors in Context".

    An encoder LSTM processes the colours' Fourier features, with the target last. Its final output is the context
    embedding h. Unlike the paper's model, it sorts the distractors, and its LSTM cells have no peepholes.
    """

    architecture = "sequence-speaker"

    def __init__(
        self, words: list[str], width: int = 100, dropout: float = 0.25, line_break: str | None = None
    ) -> None:
        super().__init__(words, width, dropout, line_break)
        self.encoder = nn.LSTM(FOURIER_DIM, width, batch_first=True)

    def encode_context(self, context: Context, target: Tensor) -> Tensor:
        """Return h as `[round, width]`."""
        sorted_context = context.reorder_candidates(self.compute_candidate_order(context, target))
        return compute_last_lstm_output(self.encoder, compute_speaker_fourier_features(sorted_context.features))

    def compute_candidate_order(self, context: Context, target: Tensor) -> Tensor:
        """Return indices `[round, candidate]` that sort the colours by decreasing RGB distance from `target`.

        Ties are broken by the 24-bit colour code, so the encoder's input does not depend on the displayed order.
        """
        rgb_bytes = (context.features * 255).round().long()
        squared_distances = (rgb_bytes - gather_rows(rgb_bytes, target)[:, None]).square().sum(-1)
        color_codes = (rgb_bytes * rgb_bytes.new_tensor([2**16, 2**8, 1])).sum(-1)
        return (squared_distances * 2**24 + color_codes).argsort(descending=True)


class ContrastSpeaker(LSTMSpeaker):
    """Encodes the target with a `ContrastEncoder`: its own features, and its differences from each distractor."""

    architecture = "contrast-speaker"

    def __init__(self, words: list[str], width: int = 128, dropout: float = 0.3, line_break: str | None = None) -> None:
        super().__init__(words, width, dropout, line_break)
        self.encoder = ContrastEncoder(width)

    def encode_context(self, context: Context, target: Tensor) -> Tensor:
        """Return the target's embedding `[round, width]`."""
        target_first_order = (target[:, None] + torch.arange(context.size, device=context.device)) % context.size
        return self.encoder(context.reorder_candidates(target_first_order).features, first_only=True)[:, 0]
