"""The origin of the colour game's saved agents."""

from typing import Any

from torch import Tensor

from refgame.games.provenance import Provenance
from refgame.games.rounds import Context

from .sampling import is_outside_corpus_lightness


class ColorProvenance(Provenance):
    """Records whether an agent was trained only on colours of the corpus's lightness."""

    def build_origin(
        self, train_context: Context | None = None, validation_context: Context | None = None
    ) -> dict[str, Any]:
        """Return the metadata to save with an agent that was trained on `train_context`.

        `any_color` is true if over 10% of those rounds have a colour whose lightness differs from the corpus's.
        """
        origin = super().build_origin()
        if train_context is None:
            return origin
        outside_fraction = _get_other_lightness_mask(train_context).float().mean()
        return origin | {"any_color": bool(outside_fraction > 0.1)}

    def get_out_of_distribution_mask(self, origin: dict[str, Any], context: Context) -> Tensor:
        """Return a mask `[round]` of the rounds of `context` with a lightness that `origin` was not trained on."""
        return _get_other_lightness_mask(context) & (not origin.get("any_color"))


def _get_other_lightness_mask(context: Context) -> Tensor:
    """Return a mask `[round]` of the rounds with any colour, of any candidate, outside the corpus's lightness."""
    rgb = context.features.unflatten(-1, (-1, 3))  # [round, candidate, color, channel]
    return is_outside_corpus_lightness(rgb).flatten(1).any(-1)
