"""A speaker that is trained on captions."""

import os
import zlib

from torch import Tensor, nn

from refgame.agents.nn.decoder import LSTMSpeaker
from refgame.agents.nn.feature_networks import FeatureEncoder, compute_context_embedding
from refgame.games import Context, Dice


class CaptionSpeaker(LSTMSpeaker):
    """An LSTM decoder that is conditioned on a picture's features.

    Captions are written without distractors, so the weights of `contrast` stay zero until the speaker is fine-tuned.

    Args:
        words: the vocabulary.
        features: the length of a picture's feature vector.
        width: the size of the hidden layers.
        dropout: the dropout probability of the decoder.
        blindness: the dropout probability of the input features. It limits overfitting, since there are few training
            pictures relative to the number of features.
        steady: whether to seed RSA's alternatives by the picture instead of the episode. A picture then has the same
            alternatives in every round, so a slow listener encodes them only once.
    """

    architecture = "caption-speaker"

    def __init__(
        self,
        words: list[str],
        features: int,
        width: int = 128,
        dropout: float = 0.3,
        blindness: float = 0.5,
        steady: bool = False,
    ) -> None:
        super().__init__(words, width, dropout)
        self.config |= {"features": features, "blindness": blindness, "steady": steady}
        self.encoder = FeatureEncoder(features, width, dropout=blindness)
        self.contrast = nn.Linear(width, width, bias=False)  # W in `compute_context_embedding`
        nn.init.zeros_(self.contrast.weight)

    def encode_context(self, context: Context, target: Tensor) -> Tensor:
        """Return the context embeddings `[round, width]`."""
        return compute_context_embedding(self.encoder(context.features), target, self.contrast)

    def make_proposal_rng(self, context: Context, dice: Dice) -> Dice:
        """Return random streams `[round * candidate]`. If `steady`, each depends only on its picture's name."""
        if not self.config["steady"]:
            return super().make_proposal_rng(context, dice)
        names = [context.names[picture_id] for picture_id in context.require_ids().flatten().tolist()]
        name_hashes = dice.keys.new_tensor([zlib.crc32(os.fsencode(name)) for name in names])
        return Dice.for_episodes(0, name_hashes, context.device)
