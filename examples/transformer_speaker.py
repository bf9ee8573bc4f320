"""A Transformer as speaker: python run.py task=train model=examples.transformer_speaker.TransformerSpeaker"""

import torch
from torch import Tensor, nn

from refgame.agents import AutoregressiveSpeaker
from refgame.games import Context

MAX_POSITIONS = 32  # later words share the last position's embedding


class TransformerSpeaker(AutoregressiveSpeaker):
    """A decoder that attends to the candidates, of which the target is marked."""

    def __init__(self, words: list[str], feature_count: int, width: int = 64) -> None:
        super().__init__(words, feature_count=feature_count, width=width)  # stored, to build the speaker again
        self.candidate_encoder = nn.Sequential(nn.Linear(feature_count, width), nn.GELU(), nn.Linear(width, width))
        self.target_embedding = nn.Embedding(2, width)
        self.word_embedding = nn.Embedding(len(self.vocabulary), width)
        self.position_embedding = nn.Embedding(MAX_POSITIONS, width)
        layer = nn.TransformerDecoderLayer(width, nhead=4, dim_feedforward=2 * width, batch_first=True)
        self.decoder = nn.TransformerDecoder(layer, num_layers=2)
        self.output = nn.Linear(width, len(self.vocabulary))

    def compute_logits(self, context: Context, target: Tensor, previous_tokens: Tensor) -> Tensor:
        """Return the logits `[round, position, token]` of the token after each of `previous_tokens`."""
        candidates = self.candidate_encoder(4 * context.features - 2)  # [round, candidate, width]
        is_target = nn.functional.one_hot(target, context.size)  # [round, candidate]
        memory = candidates + self.target_embedding(is_target)
        target_candidates = (candidates * is_target[..., None]).sum(1, keepdim=True)  # [round, 1, width]

        length = previous_tokens.shape[1]
        positions = torch.arange(length, device=context.device).clamp(max=MAX_POSITIONS - 1)
        inputs = self.word_embedding(previous_tokens) + self.position_embedding(positions) + target_candidates
        causal_mask = nn.Transformer.generate_square_subsequent_mask(length, device=context.device)
        return self.output(self.decoder(inputs, memory, tgt_mask=causal_mask))
