"""The Discriminative Attribute Network (DAN) of Lazaridou, Pham & Baroni (2016), "The red one!", section 3.

The paper's attribute layer Mᵃ is an `AttributeNetwork` without a hidden layer. DAN's listener uses that layer alone.
As in the paper, the referent is the target, and the context is one distractor.
"""

from typing import cast

import torch
from torch import Tensor, nn

from refgame.agents.nn.kernels import Linear, get_chunk_size
from refgame.games import Context
from refgame.games.rounds import gather_rows

from .attributes import AttributeSpeaker

_UNIT_CHUNK_SIZE = 4096


class DiscriminativeLayer(nn.Module):
    """Predicts whether an attribute v distinguishes two photos, from its unit's activations rᵥ and cᵥ for them:

        dᵥ = σ([rᵥ, cᵥ] Mᵈ) Mᴰ

    Mᵈ is `[2, hidden_size]` and Mᴰ is `[hidden_size, 1]`. Each has a bias, and all attributes share them.
    """

    def __init__(self, hidden_size: int = 60) -> None:
        super().__init__()
        self.layers = nn.Sequential(Linear(2, hidden_size), nn.Sigmoid(), nn.Linear(hidden_size, 1))  # Mᵈ, σ, Mᴰ
        # The paper gives no initialization. Large hidden weights let the sigmoids separate inputs of 0 and 1. The
        # output starts at 0 and increases with either input, which keeps training from inverting every attribute.
        hidden_layer = cast(nn.Linear, self.layers[0])
        output_layer = cast(nn.Linear, self.layers[2])
        with torch.no_grad():
            hidden_layer.weight.normal_(std=3)
            hidden_layer.bias.normal_(std=1.5)
            output_layer.weight.copy_(hidden_layer.weight.sum(1).sign() / hidden_size)
            output_layer.bias.sub_(self.layers(torch.zeros(2)))

    def forward(self, referent_units: Tensor, context_units: Tensor) -> Tensor:
        """Return d for the activations `referent_units` and `context_units`. All three are `[pair, attribute]`."""
        unit_pairs = torch.stack([referent_units.flatten(), context_units.flatten()], -1)  # [pair * attribute, 2]
        chunks = unit_pairs.split(get_chunk_size(_UNIT_CHUNK_SIZE, unit_pairs.device))
        return torch.cat([self.layers(chunk) for chunk in chunks]).view_as(referent_units)


class DANSpeaker(AttributeSpeaker):
    """Scores an attribute by its discriminativeness, and negates it if its unit is not more active for the referent."""

    architecture = "dan-speaker"

    def __init__(self, attributes: list[str], features: int, hidden: int = 0, dropout: float = 0.0) -> None:
        super().__init__(attributes, features, hidden, dropout)
        self.discriminative = DiscriminativeLayer()

    def compute_word_scores(self, context: Context, target: Tensor) -> Tensor:
        """Return the sum of log(d + 0.001) over the distractors, as `[round, word]`.

        d is the discriminativeness of the word's attribute, or 0 if the word has the wrong polarity.
        """
        probabilities, photo_indices = self.network.predict_attributes(context)
        referent_units = probabilities[gather_rows(photo_indices, target)]  # [round, attribute]
        scores = referent_units.new_zeros(len(context), len(self.vocabulary) - 1)
        for offset in range(1, context.size):
            distractor = (target + offset) % context.size
            context_units = probabilities[gather_rows(photo_indices, distractor)]
            discriminativeness = self.discriminative(referent_units, context_units).clamp(min=0)
            positive_mask = referent_units > context_units
            word_weights = torch.cat([discriminativeness * positive_mask, discriminativeness * ~positive_mask], -1)
            scores = scores + (word_weights + 1e-3).log()
        return scores
