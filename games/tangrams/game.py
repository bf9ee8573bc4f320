"""The picture game on KiloGram's tangrams.

The shapes' features are shipped. Their SVG files are not (see NOTICE.md), and are downloaded on demand.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from refgame.games.pictures.captions import Caption, has_explicit_splits
from refgame.games.pictures.game import PictureGame
from refgame.utils.downloads import MissingDataError, RemoteFile, compute_sha256, fetch_file
from refgame.utils.errors import InputError
from refgame.utils.io import read_json, read_tensors

from .config import TANGRAMS, TangramSettings
from .corpus_reader import TangramCorpusReader
from .drawing import render_tangram_cached
from .kilogram import CLASSIC_SHAPES, make_svg_remote_file
from .provenance import TangramProvenance
from .renderer import TangramRenderer

SHIPPED_FEATURES_DIRECTORY = Path(__file__).parent / "features"


class TangramGame(PictureGame):
    """The tangram game. A candidate's name is its KiloGram id, such as `page1-0`.

    Args:
        context_size: the number of shapes per round.
        max_words: the maximum number of words per message.
        split: the shapes to sample from: `train`, `dev` or `test`.
        classic: whether to sample from the twelve shapes of the human studies instead of from `split`.
        download: whether `picture` downloads a missing SVG file, as reports need.
        data: a directory that contains `tangrams/`.
    """

    name = "tangrams"
    kit = TANGRAMS
    renderer_class = TangramRenderer
    corpus_reader_class = TangramCorpusReader
    provenance_class = TangramProvenance
    cluster_unit = "shapes"
    has_collection = True

    def __init__(
        self,
        context_size: int = TangramSettings.context_size,
        max_words: int | None = None,
        split: str = TangramSettings.split,
        classic: bool = False,
        download: bool = False,
        data: Path | str | None = None,
    ) -> None:
        super().__init__(None, "shipped", context_size, max_words, split, data=data)
        if classic and split != TangramSettings.split:
            raise InputError(f"classic=true uses twelve shapes that are in no split: omit either it or split={split}")
        metadata = read_json(SHIPPED_FEATURES_DIRECTORY / "shapes.json")
        features_path = SHIPPED_FEATURES_DIRECTORY / "shapes.safetensors"
        self.classic = classic
        self.download = download
        self.revision = compute_sha256(features_path)[:16]
        self.split_by_picture = metadata["parts"]
        self.sha256_by_shape = metadata["sha256"]
        self.init_photo_index(list(self.split_by_picture), read_tensors(features_path)["features"].float())
        self._name_by_alias = {name.lower(): name for name in self.photos}
        self._name_by_alias |= {name[-1].lower(): name for name in CLASSIC_SHAPES}
        self.fetched_shapes: set[str] = set()  # those whose SVG files the renderer has fetched

    def get_fingerprint(self, name: str) -> str:
        """Return `name`, since a KiloGram id is unique."""
        return name

    def assign_splits(self, captions: Sequence[Caption]) -> dict[str, str]:
        """Return the split of each shape of `captions`: the table's, or else KiloGram's, with `dense` as `test`."""
        if has_explicit_splits(captions):
            splits = super().assign_splits(captions)
        else:
            splits = {caption.picture: caption.split or self.split_by_picture[caption.picture] for caption in captions}
        return {name: "test" if split == "dense" else split for name, split in splits.items()}

    def get_candidate_pool(self) -> list[str]:
        """Return the names of the shapes that `draw` samples from: the classic shapes, or those of `split`."""
        if not self.classic:
            return super().get_candidate_pool()
        if self.context_size > len(CLASSIC_SHAPES):
            raise InputError(
                f"context_size={self.context_size} is too large for the {len(CLASSIC_SHAPES)} classic shapes"
            )
        return CLASSIC_SHAPES

    def parse_candidate(self, cell: str, base_directory: Path | None) -> str:
        """Return the KiloGram id for `cell`, which is an id, its file name, or the letter of a classic shape."""
        alias = re.sub(r"\.(svg|png)$", "", cell.lower())
        if alias in self._name_by_alias:
            return self._name_by_alias[alias]
        raise InputError(
            f"{cell!r} is not a KiloGram shape such as page1-0, page-A or A; for other images, use game=pictures "
            "photos=DIRECTORY, or game=objects to play their ids as text"
        )

    def make_remote_file(self, name: str) -> RemoteFile:
        """Return the URL and the hash of the SVG file of the shape `name`."""
        return make_svg_remote_file(name, self.sha256_by_shape[name])

    def picture(self, name: str) -> Image.Image | None:
        """Return the image of the shape `name`, or None if its SVG file is missing. Download it only if `download`."""
        with suppress(MissingDataError):
            return render_tangram_cached(fetch_file(self.make_remote_file(name), self.data, self.download))
        return None
