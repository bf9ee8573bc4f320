"""The image game's dataset (an album): features of photos of ViSA's concepts, and the splits of those concepts."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from refgame.utils.errors import InputError, require_range
from refgame.utils.huggingface import encode_photos, resolve_model_revision
from refgame.utils.images import list_photo_files
from refgame.utils.io import read_json, read_tensors, write_json, write_tensors

from .visa import Concept

SHIPPED_ALBUM_DIRECTORY = Path(__file__).parent / "features"
FOLD_COUNT = 5
MIN_HELD_OUT_PHOTOS = 5  # a concept with fewer photos is always in the train split
_PARTITION_COUNT = 2 * FOLD_COUNT  # a test and a dev partition per fold
_NO_PARTITION = -1


@dataclass(frozen=True)
class Album:
    """The features of the image game's photos, sorted by concept. `Album.load()` returns the shipped album.

    Args:
        encoder: the Hugging Face model that computed the features.
        photos: each photo's relative path, as "directory/file".
        features: `[photo, feature]`.
        concept: `[photo]`, indices into `concepts`.
        concepts: the concept names.
        categories: the category of each concept.
        twin: for each concept, the index of the first concept with identical attributes, usually its own.
        revision: the revision of the encoder's weights, if it was recorded.

    >>> len(Album.load().concepts) > 400
    True
    """

    encoder: str
    photos: list[str]
    features: Tensor
    concept: Tensor
    concepts: list[str]
    categories: list[str]
    twin: list[int]
    revision: str | None = None

    @classmethod
    def from_photos(
        cls, directory: Path, visa: dict[str, Concept], encoder: str, device: torch.device | str = "cpu"
    ) -> Album:
        """Encode the photos `directory/<concept name or synset id>/<photo>` with `encoder` on `device`.

        Subdirectories that match no concept of `visa` are skipped.
        """
        labeled_paths = _find_concept_photos(directory, visa)
        paths = [path for _, path in labeled_paths]
        concepts = sorted({name for name, _ in labeled_paths})
        attribute_sets = [visa[name].attributes for name in concepts]
        revision = resolve_model_revision(encoder)
        return cls(
            encoder=encoder,
            photos=[path.relative_to(directory).as_posix() for path in paths],
            features=encode_photos(paths, encoder, revision, device),
            concept=torch.tensor([concepts.index(name) for name, _ in labeled_paths]),
            concepts=concepts,
            categories=[visa[name].category for name in concepts],
            twin=[attribute_sets.index(attributes) for attributes in attribute_sets],
            revision=revision,
        )

    def save(self, directory: Path) -> None:
        """Write `album.safetensors` and `album.json` to `directory`, quantizing each feature's range to 8 bits."""
        low, high = self.features.aminmax(dim=0)
        step = ((high - low) / 255).clamp(min=1e-12)
        levels = ((self.features - low) / step).round().byte()
        tensors = {"levels": levels, "low": low, "step": step, "concept": self.concept}
        write_tensors(directory / "album.safetensors", tensors)
        metadata = {name: value for name, value in vars(self).items() if not isinstance(value, Tensor)}
        write_json(directory / "album.json", metadata, indent=None)

    @classmethod
    def load(cls, directory: Path = SHIPPED_ALBUM_DIRECTORY) -> Album:
        """Return the album saved in `directory`."""
        if not (directory / "album.json").is_file():
            raise InputError(f"{directory} has no album.json: pass the directory of a task=train run that had photos=")
        tensors = read_tensors(directory / "album.safetensors")
        features = tensors["low"] + tensors["step"] * tensors["levels"]
        return cls(features=features, concept=tensors["concept"], **read_json(directory / "album.json"))

    def split_concepts(self, fold: int = 0) -> dict[str, Tensor]:
        """Return the concept indices of `train`, `dev` and `test` in `fold`.

        Concepts with identical attributes are in the same split. Fold k tests on partition k and validates on
        partition 5 + k, so a concept used for model selection in one fold is tested in none. Every album uses the
        shipped album's partitions, so no agent has been trained on another agent's held-out concepts.
        """
        require_range("fold", fold, 0, FOLD_COUNT - 1)
        partition_by_name = _partition_shipped_concepts()
        partition_by_twin = {
            twin: partition_by_name[name]
            for name, twin in zip(self.concepts, self.twin, strict=True)
            if name in partition_by_name
        }
        partitions = torch.tensor([partition_by_twin.get(twin, _NO_PARTITION) for twin in self.twin])  # [concept]
        test_mask = partitions == fold
        dev_mask = partitions == FOLD_COUNT + fold
        masks = {"train": ~(dev_mask | test_mask), "dev": dev_mask, "test": test_mask}
        return {split: mask.nonzero()[:, 0] for split, mask in masks.items()}

    def get_photo_indices(self, concept_indices: Tensor) -> Tensor:
        """Return the indices of all photos of the concepts `concept_indices`."""
        return torch.isin(self.concept, concept_indices).nonzero()[:, 0]


def _find_concept_photos(directory: Path, visa: dict[str, Concept]) -> list[tuple[str, Path]]:
    """Return the sorted (concept name, photo path) pairs in the subdirectories of `directory`."""
    if not directory.is_dir():
        raise InputError(f"photos={directory} is not a directory")
    concept_by_alias = {synset: name for name, concept in visa.items() for synset in concept.synsets}
    concept_by_alias |= {name: name for name in visa}
    labeled_paths = []
    for subdirectory in directory.iterdir():
        concept_name = concept_by_alias.get(subdirectory.name.lower())
        if concept_name is not None:
            labeled_paths += [(concept_name, path) for path in list_photo_files(subdirectory)]
    if not labeled_paths:
        raise InputError(
            f"photos={directory} has no photos in subdirectories named for ViSA's concepts or their synsets"
        )
    return sorted(labeled_paths)


@cache
def _partition_shipped_concepts() -> dict[str, int]:
    """Return the partition, from 0 to 9, of each concept of the shipped album that can be held out, by name.

    The partitions are stratified by category. Small categories and concepts with few photos are in no partition.
    """
    album = Album.load()
    photo_counts = Counter(album.concept.tolist())
    eligible_by_category = defaultdict(list)  # concepts with identical attributes are represented by the first
    for representative in sorted(set(album.twin)):
        members = [concept for concept, twin in enumerate(album.twin) if twin == representative]
        if all(photo_counts[concept] >= MIN_HELD_OUT_PHOTOS for concept in members):
            eligible_by_category[album.categories[representative]].append(representative)

    shuffled_concepts = []
    for category, concepts in sorted(eligible_by_category.items()):
        if len(concepts) >= _PARTITION_COUNT:
            # Sort by random keys: unlike `shuffle`, `random` is guaranteed to be stable across Python versions.
            rng = random.Random(category)
            keyed_concepts = sorted((rng.random(), concept) for concept in concepts)
            shuffled_concepts += [concept for _, concept in keyed_concepts]

    partition_by_twin = {concept: index % _PARTITION_COUNT for index, concept in enumerate(shuffled_concepts)}
    return {
        name: partition_by_twin[twin]
        for name, twin in zip(album.concepts, album.twin, strict=True)
        if twin in partition_by_twin
    }
