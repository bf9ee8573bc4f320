"""The referent/context game of Lazaridou, Pham & Baroni (2016)."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from refgame.games.kit import SPLITS
from refgame.games.photos import PhotoGame
from refgame.games.rng import Dice
from refgame.games.rounds import Context, Rounds
from refgame.utils.config import get_setting_specs
from refgame.utils.errors import InputError, require_choice
from refgame.utils.huggingface import encode_photos

from .album import Album
from .attribute_phrases import parse_attributes
from .config import IMAGES, ImageSettings
from .provenance import ImageProvenance
from .renderer import ImageRenderer

NO_CONCEPT = -1  # the concept index of a user's photo, which is not in the album


class ImageGame(PhotoGame):
    """The image game: the listener selects the target among photos of distinct concepts.

    In a `far` round no distractor is in the target's category. In a `close` round all distractors are.

    Args:
        context_size: the number of photos per round.
        max_words: the maximum number of attributes per message.
        data: a directory that contains `visa/`.
        split: the concepts to sample from: `train`, `dev` or `test`.
        album: the features of the photos; by default the shipped album.
        fold: the cross-validation fold, from 0 to 4, that defines the splits.
        photos: the directory of the album's photos, required only to display them.
        device: the device on which photos outside the album are encoded.

    >>> ImageGame(split="test").conditions
    ('far', 'close')
    """

    is_deterministic = True
    is_thread_safe = True
    is_slow = False
    name = "images"
    separator = ", "
    kit = IMAGES
    renderer_class = ImageRenderer
    provenance_class = ImageProvenance
    cluster_unit = "concepts"

    def __init__(
        self,
        context_size: int = ImageSettings.context_size,
        max_words: int | None = None,
        data: Path | str | None = None,
        split: str = ImageSettings.split,
        album: Album | None = None,
        fold: int = 0,
        photos: Path | str | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        default_max_words = get_setting_specs(ImageSettings)["max_words"].effective_default
        super().__init__(context_size, max_words, default_max_words, data)
        require_choice("split", split, SPLITS)
        self.has_shipped_album = album is None and fold == 0
        self.album = album or Album.load()
        self.split = split
        self.fold = fold
        self.device = device
        self.photo_directory = Path(photos).expanduser().resolve() if photos else None
        self.encoder = self.album.encoder
        self.revision = self.album.revision
        self.init_photo_index(self.album.photos, self.album.features)

        concepts = self.album.split_concepts(fold)[split]
        if self.photo_directory:
            for index in self.album.get_photo_indices(concepts):
                if not (self.photo_directory / self.photos[index]).is_file():
                    raise InputError(f"photos={photos} lacks {self.photos[index]}, one of the album's photos")
        masks_by_condition = self._build_distractor_masks(concepts)
        if not masks_by_condition:
            raise InputError(f"context_size={context_size} is too large for the {len(concepts)} {split} concepts")
        self.conditions = tuple(masks_by_condition)
        # The concept axes of these three tensors cover only the concepts of `split`.
        self._distractor_masks = torch.stack(list(masks_by_condition.values()))  # [condition, target, distractor]
        self._first_photo_indices = torch.searchsorted(self.album.concept, concepts)  # [concept]
        self._photo_counts = self.album.concept.bincount()[concepts]  # [concept]

    def _build_distractor_masks(self, concepts: Tensor) -> dict[str, Tensor]:
        """Return a mask `[target, distractor]` of the allowed pairs of `concepts` for each condition.

        A condition is omitted if no target has enough distractors for it.
        """
        _, category_indices = np.unique(self.album.categories, return_inverse=True)
        categories = torch.from_numpy(category_indices)[concepts]
        twins = torch.tensor(self.album.twin)[concepts]
        has_same_category = categories[:, None] == categories
        has_different_attributes = twins[:, None] != twins
        masks = {"far": ~has_same_category, "close": has_same_category & has_different_attributes}
        return {name: mask for name, mask in masks.items() if (mask.sum(-1) >= self.context_size - 1).any()}

    def on_part(self, split: str) -> ImageGame:
        """Return a game with the same settings that samples from `split`."""
        album = None if self.has_shipped_album else self.album
        return ImageGame(self.context_size, self.word_limit, self.data, split, album, self.fold, self.photo_directory)

    def draw(self, condition: Tensor, dice: Dice) -> Context:
        """Sample concepts that satisfy `condition [round]`, the target first, and then one photo of each."""
        device = condition.device
        distractor_count = self.context_size - 1
        distractor_masks = self._distractor_masks.to(device)
        target_mask = (distractor_masks.sum(-1) >= distractor_count)[condition]  # [round, concept]
        target = dice.fork("target").sample_argmax(target_mask.float())

        # The top k of uniform random scores are a uniform sample without replacement.
        scores = dice.fork("distractors").uniform(distractor_masks.shape[-1]) * distractor_masks[condition, target]
        concepts = torch.cat([target[:, None], scores.topk(distractor_count).indices], 1)  # [round, candidate]

        photo_counts = self._photo_counts.to(device)[concepts]
        photo_offsets = dice.fork("photos").sample_integers(photo_counts, self.context_size)
        return self.make_context_from_indices(self._first_photo_indices.to(device)[concepts] + photo_offsets)

    def compute_features(self, paths: list[Path]) -> Tensor:
        """Return the features `[photo, feature]` of the photos at `paths`, from the album's encoder."""
        return encode_photos(paths, self.encoder, self.revision, self.device)

    def parse_candidate(self, cell: str, base_directory: Path | None) -> str:
        """Return `cell` if it is an indexed photo and `base_directory` is None, and otherwise its absolute path."""
        if base_directory is None and cell in self._index_by_name:
            return cell
        return str(self.resolve_photo_path(cell, base_directory))

    def classify_contexts(self, context: Context) -> np.ndarray:
        """Return the condition name of each round of `context`, whose target is first; "other" if none applies."""
        category_by_concept = np.array([*self.album.categories, ""])  # `NO_CONCEPT` indexes the last entry
        categories = category_by_concept[self.get_concept_indices(context)]  # [round, candidate]
        has_target_category = categories[:, 1:] == categories[:, :1]
        masks = [(categories == "").any(-1), has_target_category.all(-1), ~has_target_category.any(-1)]
        return np.select(masks, ["other", "close", "far"], "other")

    def tokenize(self, text: str) -> list[str]:
        """Return the words of `text`. A signed attribute is one word, whether written by its name or in English.

        >>> ImageGame().tokenize("has_tail, NOT  made_of_wood. It has feathers and doesn't swim")
        ['has_tail', 'not made_of_wood', 'has_feathers', 'not beh_-_swims']
        """
        return list(parse_attributes(text))

    def get_record_columns(self, rounds: Rounds) -> dict[str, list]:
        """Return the source columns of `rounds`, and `concepts`: each candidate's concept name, or None."""
        concept_names = np.array([*self.album.concepts, None])  # `NO_CONCEPT` indexes the last entry
        concepts = concept_names[self.get_concept_indices(rounds.context)]
        return super().get_record_columns(rounds) | {"concepts": concepts.tolist()}

    def get_cluster_ids(self, rounds: Rounds) -> np.ndarray | None:
        """Return the concepts `[round, 2]` of the target and first distractor. A user's photo is its own cluster."""
        pair_context = rounds.get_target_first_context().take_first_candidates(2)
        concepts = self.get_concept_indices(pair_context)
        return np.where(concepts == NO_CONCEPT, self.get_file_ids(pair_context.require_ids()), concepts)

    def get_concept_name(self, name: str) -> str | None:
        """Return the concept of the photo `name`, or None if it is not in the album."""
        photo_index = self._index_by_name.get(name, len(self.album.photos))
        concept = int(self._lookup_concepts(torch.tensor(photo_index)))
        return None if concept == NO_CONCEPT else self.album.concepts[concept]

    def get_concept_indices(self, context: Context) -> np.ndarray:
        """Return the concept indices `[round, candidate]` of `context`; `NO_CONCEPT` for a photo outside the album."""
        return self._lookup_concepts(context.require_ids().cpu()).numpy()

    def _lookup_concepts(self, photo_indices: Tensor) -> Tensor:
        """Return the concept index of each of `photo_indices`. A user's photos are indexed after the album's."""
        album_size = len(self.album.concept)
        concepts = self.album.concept[photo_indices.clamp(max=album_size - 1)]
        return concepts.where(photo_indices < album_size, NO_CONCEPT)
