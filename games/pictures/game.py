"""The picture game: arbitrary pictures, and free-text messages."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from torch import Tensor

from refgame.games.datasets.readers import read_table
from refgame.games.kit import SPLITS
from refgame.games.photos import PhotoGame
from refgame.games.rng import Dice
from refgame.games.rounds import Context, Rounds, gather_rows
from refgame.utils.contrastive import embed_pictures
from refgame.utils.downloads import compute_sha256
from refgame.utils.errors import InputError, require_choice
from refgame.utils.huggingface import resolve_model_revision
from refgame.utils.images import find_images_recursively
from refgame.utils.regions import join_region, split_region

from .captions import Caption, find_caption_table, has_explicit_splits, has_picture_column, read_captions
from .config import PICTURES, PictureSettings
from .corpus_reader import PictureCorpusReader
from .provenance import PictureProvenance

_IMPLICIT_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_MIN_HELD_OUT_PICTURES = 4  # in each of dev and test, unless that is over a quarter of the collection


class PictureGame(PhotoGame):
    """The picture game: the listener selects the target among `context_size` pictures of a user's collection.

    Args:
        photos: the collection: a directory of pictures, or a table that lists them.
        encoder: the contrastive model whose image embeddings are the features.
        context_size: the number of pictures per round.
        max_words: the maximum number of words per message.
        split: the split to sample from. If None, all pictures; or `dev` if the agents were trained on some of them.
        learned: the fingerprints of the pictures in the agents' train split.
        validated: the fingerprints of the pictures in the agents' dev split.
        data: the directory of downloadable data files, which subclasses use.
    """

    is_deterministic = True
    is_thread_safe = True
    is_slow = False
    name = "pictures"
    kit = PICTURES
    corpus_reader_class = PictureCorpusReader
    provenance_class = PictureProvenance
    cluster_unit = "pictures"

    def __init__(
        self,
        photos: Path | str | None = None,
        encoder: str = PictureSettings.encoder,
        context_size: int = PictureSettings.context_size,
        max_words: int | None = None,
        split: str | None = None,
        learned: Iterable[str] = (),
        validated: Iterable[str] = (),
        data: Path | str | None = None,
    ) -> None:
        super().__init__(context_size, max_words, data=data)
        require_choice("split", split or "dev", SPLITS)
        self.collection_path: Path | None = None
        self.photo_directory = None
        if photos:
            path = Path(photos).expanduser().resolve()
            if not path.exists():
                raise InputError(f"photos={photos} is neither a directory nor a table")
            self.collection_path = path
            self.photo_directory = path if path.is_dir() else path.parent
        self.encoder = encoder
        self.split = split
        self.learned = set(learned)
        self.validated = set(validated)
        self._fingerprint_cache: dict[str, str] = {}
        self._pool_indices: Tensor | None = None  # the candidate pool as indices into `photos`; set by `draw`
        self.init_photo_index()

    @cached_property
    def revision(self) -> str | None:  # type: ignore[override]
        """The revision of the encoder's weights."""
        return resolve_model_revision(self.encoder)

    def compute_features(self, paths: list[Path]) -> Tensor:
        """Return the embeddings `[picture, feature]` of the pictures at `paths`."""
        return embed_pictures(paths, self.encoder, self.revision, self.device)

    # The collection, its splits, and sampling

    @property
    def has_collection(self) -> bool:
        """Whether the game has pictures to sample from, as opposed to only replaying a table of rounds."""
        return self.collection_path is not None

    @cached_property
    def split_by_picture(self) -> dict[str, str]:
        """The split of each picture of the collection, by name."""
        if self.collection_path is None:
            raise InputError(f"game={self.name} requires photos=DIRECTORY to sample from, or a table of rounds=")
        captions = []
        table_path = find_caption_table(self.collection_path)
        if table_path:
            table = read_table(table_path, has_picture_column)
            captions = read_captions(table, self, requires_text=False)
        # If the table assigns splits, the pictures that it does not list have none and are excluded.
        if not has_explicit_splits(captions) and not self.collection_path.is_file():
            paths = find_images_recursively(self.collection_path)
            listed_names = {split_region(caption.picture)[0] for caption in captions}  # a photo overlaps its regions
            captions += [Caption(name, "") for name in map(self._get_picture_name, paths) if name not in listed_names]
        return self.assign_splits(captions)

    def get_fingerprint(self, name: str) -> str:
        """Return a content hash of the picture `name`, which is equal for all copies and all regions of a file.

        Splits are assigned by this value, because the regions of one photo overlap.
        """
        file_name, _ = split_region(name)
        if file_name not in self._fingerprint_cache:
            self._fingerprint_cache[file_name] = compute_sha256(self.get_photo_path(file_name))[:12]
        return self._fingerprint_cache[file_name]

    def get_content_id(self, name: str) -> str:
        """Return the fingerprint of `name`, followed by its box if it is a region. Equal ids are the same picture."""
        _, box = split_region(name)
        return join_region(self.get_fingerprint(name), box)

    def assign_splits(self, captions: Sequence[Caption]) -> dict[str, str]:
        """Return the split of each picture of `captions`, by name.

        If `captions` have no splits, divide them about 80/10/10 by fingerprint, so that copies share a split.
        """
        if has_explicit_splits(captions):
            self._reject_conflicting_splits(captions)
            return {caption.picture: str(caption.split) for caption in captions}
        fingerprints = sorted({self.get_fingerprint(caption.picture) for caption in captions})
        min_held_out_count = min(_MIN_HELD_OUT_PICTURES, len(fingerprints) // 4)
        held_out_count = max(len(fingerprints) // 10, min_held_out_count)
        train_count = len(fingerprints) - 2 * held_out_count
        splits = ["dev"] * held_out_count + ["test"] * held_out_count + ["train"] * train_count
        split_by_fingerprint = dict(zip(fingerprints, splits, strict=True))
        return {caption.picture: split_by_fingerprint[self.get_fingerprint(caption.picture)] for caption in captions}

    def _reject_conflicting_splits(self, captions: Sequence[Caption]) -> None:
        """Raise `InputError` if `captions` assign a picture, or its copies or regions, to more than one split."""
        first_captions: dict[str, Caption] = {}
        for caption in captions:
            first_caption = first_captions.setdefault(self.get_fingerprint(caption.picture), caption)
            if first_caption.split != caption.split:
                raise InputError(
                    f"one picture is in two splits: {first_caption.picture} in {first_caption.split}, "
                    f"and {caption.picture} in {caption.split}"
                )

    def list_pictures(self, split: str | None) -> list[str]:
        """Return the sorted names of the pictures of `split`, or of all splits for None, without duplicate files.

        If the agents were trained on pictures of this collection, the splits are those of their training: a picture
        that was in neither train nor dev is in test, and None means dev.
        """
        # The order is reversed so that the first copy of a file overwrites the others.
        names = {self.get_content_id(name): name for name in reversed(self.split_by_picture)}.values()
        if self.learned.isdisjoint(map(self.get_fingerprint, names)):
            return sorted(name for name in names if split in (None, self.split_by_picture[name]))
        split_by_fingerprint = dict.fromkeys(self.validated, "dev") | dict.fromkeys(self.learned, "train")
        split = split or "dev"
        return sorted(name for name in names if split_by_fingerprint.get(self.get_fingerprint(name), "test") == split)

    def get_candidate_pool(self) -> list[str]:
        """Return the names of the pictures that `draw` samples from; there must be at least `context_size`."""
        names = self.list_pictures(self.split)
        if len(names) < self.context_size:
            default_qualifier = "dev" if self.learned else "distinct"
            qualifier = self.split or default_qualifier
            raise InputError(f"context_size={self.context_size} is too large for the {len(names)} {qualifier} pictures")
        return names

    def draw(self, condition: Tensor, dice: Dice) -> Context:
        """Sample `context_size` distinct pictures per round uniformly. The first call encodes the candidate pool."""
        if self._pool_indices is None:
            self._pool_indices = self.index_photos(self.get_candidate_pool())
        pool_indices = self._pool_indices.to(condition.device)
        samples = dice.sample_distinct_integers(len(pool_indices), self.context_size)  # [round, candidate]
        return self.make_context_from_indices(pool_indices[samples])

    def on_part(self, split: str) -> PictureGame:
        """Return a copy of this game that samples from `split` and reuses the features computed so far."""
        game = copy(self)
        game.split = split
        game._pool_indices = None
        game.init_photo_index(self.photos, self.features)
        return game

    def get_held_out_game(self) -> PictureGame:
        """Return the game in which a trained agent is evaluated: on `split`, by default `dev`."""
        return self.on_part(self.split or "dev")

    def get_cluster_ids(self, rounds: Rounds) -> np.ndarray | None:
        """Return an id `[round, 1]` of the photo of the target of each of `rounds`."""
        target_ids = gather_rows(rounds.context.require_ids(), rounds.target)
        return self.get_file_ids(target_ids[:, None])

    # Candidates

    def parse_candidate(self, cell: str, base_directory: Path | None) -> str:
        """Return a picture's name. `cell` is relative to `base_directory`, or else to `photos`.

        It may omit the file suffix, as RefBank's image ids do.
        """
        path_text, box = split_region(cell)
        directories = [directory for directory in (base_directory, self.photo_directory) if directory is not None]
        for suffix, directory in product(("", *_IMPLICIT_SUFFIXES), directories):
            if (directory / (path_text + suffix).replace("\\", "/")).is_file():
                return self._get_picture_name(self.resolve_photo_path(join_region(path_text + suffix, box), directory))
        return self._get_picture_name(self.resolve_photo_path(cell, self.photo_directory or base_directory))

    def _get_picture_name(self, path: Path) -> str:
        """Return `path` relative to `photo_directory` if it is inside it, or else in full."""
        if self.photo_directory and path.is_relative_to(self.photo_directory):
            return path.relative_to(self.photo_directory).as_posix()
        return str(path)
