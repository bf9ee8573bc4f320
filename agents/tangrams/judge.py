"""The tangram game's judge, which compares a message with KiloGram's human descriptions of each held-out shape."""

import torch
from torch import Tensor

from refgame.agents.base import Listener
from refgame.agents.serialization import WEIGHTS_DIRECTORY
from refgame.games import Context, Dice, Game, InputError, Messages
from refgame.games.tangrams.game import TangramGame
from refgame.utils.io import read_tensors

from .listeners import load_pretrained_word_vectors
from .word_vectors import WordVectors

# The maximum-likelihood value on the training shapes, with each name compared with its shape's other nine names.
_INVERSE_TEMPERATURE = 8.0


class NameLookupListener(Listener, trusted=True):
    """L(t | u) ∝ Σₙ exp(β · cosine(u, n)), over the human names n of the shape t. It has no trained parameters.

    β is `_INVERSE_TEMPERATURE`.

    Args:
        table: embeds a text as a normalized bag of words.
        bags: `[row, name, width]`, the embeddings of each shape's names.
        row_of_shape: `[shape]`, each shape's row in `bags`, or -1 if it has none.
    """

    is_thread_safe = True
    bags: Tensor
    row_of_shape: Tensor

    def __init__(self, table: WordVectors, bags: Tensor, row_of_shape: Tensor) -> None:
        super().__init__()
        self.table = table
        self.vocabulary = table.vocabulary
        self.origin = {"games": ["KiloGram"]}
        self.register_buffer("bags", bags)
        self.register_buffer("row_of_shape", row_of_shape)

    def get_out_of_distribution_mask(self, game: Game, context: Context) -> Tensor:
        """Return a mask `[round]` of the rounds with a shape that is not in `bags`."""
        return (self.row_of_shape.to(context.device)[context.require_ids()] < 0).any(-1)

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return log L(t | u) as `[round, message, candidate]`."""
        rows = self.row_of_shape[context.require_ids()]
        if (rows < 0).any():
            raise InputError("kilogram supports only the shapes of the dev and test splits")
        # [round, message, candidate, name]
        cosines = torch.einsum("rmw,rcnw->rmcn", self.table(messages), self.bags[rows])
        return (_INVERSE_TEMPERATURE * cosines).logsumexp(-1).log_softmax(-1)


def load_kilogram_listener(game: TangramGame) -> NameLookupListener:
    """Return the judge `kilogram`. Raise `InputError` unless `game` uses the shapes of the dev or test split."""
    if game.split == "train" or game.classic:
        raise InputError("it knows only the shapes of dev and test")  # reports quote this reason
    tensors = read_tensors(WEIGHTS_DIRECTORY / "tangrams" / "judge" / "names.safetensors")
    return NameLookupListener(load_pretrained_word_vectors(game), tensors["bags"].float(), tensors["row_of_shape"])
