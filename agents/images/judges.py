"""The image game's judges, which look up each photo's attributes in a table."""

import torch
from torch import Tensor

from refgame.agents.serialization import WEIGHTS_DIRECTORY
from refgame.games import Context, Game, ImageGame, InputError
from refgame.games.images.visa import build_attribute_matrix, load_visa
from refgame.utils.io import read_json, read_tensors

from .attributes import TruthValueListener, append_negation_probs, build_attribute_vocabulary

_FALSE_WORD_LOG_TRUTH = -10.0


class LookupTableListener(TruthValueListener):
    """A literal listener with fixed truth values.

    Args:
        name: identifies the listener in error messages.
        attributes: the attributes' names.
        table: `[row, word]`, the log truth values.
        row_of_photo: `[photo]`, the row in `table` of each photo of the album, or -1 if it has none.
    """

    table: Tensor
    row_of_photo: Tensor

    def __init__(self, name: str, attributes: list[str], table: Tensor, row_of_photo: Tensor) -> None:
        super().__init__()
        self.name = name
        self.vocabulary = build_attribute_vocabulary(attributes)
        self.origin = {"game": ImageGame.name}
        self.register_buffer("table", table)
        # The extra entry is for all photos outside the album, whose ids are higher.
        self.register_buffer("row_of_photo", torch.cat([row_of_photo, torch.tensor([-1])]))

    def get_table_rows(self, context: Context) -> Tensor:
        """Return each candidate's row in `table`, or -1, as `[round, candidate]`."""
        photo_ids = context.require_ids().clamp(max=len(self.row_of_photo) - 1)
        return self.row_of_photo.to(context.device)[photo_ids]

    def get_out_of_distribution_mask(self, game: Game, context: Context) -> Tensor:
        """Return a mask `[round]` of the rounds with a photo that is not in `table`."""
        return (self.get_table_rows(context) < 0).any(-1)

    def compute_log_truth_table(self, context: Context) -> tuple[Tensor, Tensor]:
        """Return `table` and each candidate's row in it. Raise `InputError` if a candidate has no row."""
        rows = self.get_table_rows(context)
        if (rows < 0).any():
            raise InputError(f"{self.name} supports only the album's photos, but these rounds contain other photos")
        return self.table, rows


def load_visa_listener(game: ImageGame, download: bool = True) -> LookupTableListener:
    """Return an oracle that uses ViSA's gold attributes of each photo's concept, and guesses among tied candidates."""
    attributes, gold_matrix = build_attribute_matrix(load_visa(game.data, download), game.album.concepts)
    log_truths = _FALSE_WORD_LOG_TRUTH * (1 - append_negation_probs(gold_matrix.float()))  # [concept, word]
    return LookupTableListener("visa", attributes, log_truths, game.album.concept)


def load_cached_visa_listener(game: ImageGame) -> LookupTableListener:
    """Return the listener of `load_visa_listener` without downloading ViSA."""
    return load_visa_listener(game, download=False)


def load_siglip_listener(game: ImageGame) -> LookupTableListener:
    """Return a listener that uses SigLIP's stored score for each held-out photo and each attribute's text.

    A negation has the opposite score.
    """
    if not game.has_shipped_album or game.split == "train":
        raise InputError("it knows only the shipped album's held-out photos")  # reports quote this reason
    directory = WEIGHTS_DIRECTORY / "images" / "siglip"
    metadata = read_json(directory / "siglip.json")
    scores = read_tensors(directory / "siglip.safetensors")["scores"].float()  # [photo, attribute]
    rows_by_name = {name: row for row, name in enumerate(metadata["photos"])}
    row_of_photo = torch.tensor([rows_by_name.get(name, -1) for name in game.album.photos])
    return LookupTableListener("siglip", metadata["attributes"], torch.cat([scores, -scores], -1), row_of_photo)
