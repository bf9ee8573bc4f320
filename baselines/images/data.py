"""Training data of the attribute models: single photos with gold attributes, or pairs with difference labels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from refgame.games import Album


@dataclass(frozen=True)
class AttributeDataset:
    """The photo features and gold attributes of a set of concepts."""

    features: Tensor  # [photo, feature], grouped by concept
    photo_counts: Tensor  # [concept]
    gold_attributes: Tensor  # [concept, attribute], 0 or 1

    @classmethod
    def from_album(
        cls, album: Album, gold_attributes: Tensor, concepts: Tensor, device: torch.device | str = "cpu"
    ) -> AttributeDataset:
        """Select the indices `concepts` from `album` and from `gold_attributes [concept, attribute]`."""
        features = album.features[album.get_photo_indices(concepts)]
        photo_counts = album.concept.bincount()[concepts]
        return cls(features.to(device), photo_counts.to(device), gold_attributes[concepts].float().to(device))

    def sample_concepts(self, sample_count: int) -> Tensor:
        """Return `sample_count` random concept indices, of which no two consecutive ones are equal."""
        concept_count = len(self.photo_counts)
        offsets = torch.randint(1, concept_count, (sample_count,))
        start = torch.randint(concept_count, ())
        concepts = (start + offsets.cumsum(0)) % concept_count
        return concepts.to(self.photo_counts.device)

    def sample_photos(self, concepts: Tensor, use_mixup: bool = False) -> Tensor:
        """Return the features `[..., feature]` of a random photo of each of `concepts [...]`.

        `use_mixup` interpolates twice. First, 70% of the photos move towards the mean of three more photos of their
        concept, because evaluation uses concept means. Then each moves up to halfway to another photo of the batch, so
        that the model cannot memorize photos.
        """
        if use_mixup:
            concept_weights, mask_draws, batch_weights = torch.rand(3, len(concepts), 1).to(concepts.device)
            concept_means = self.sample_photos(concepts.expand(3, -1)).mean(0)
            mixup_mask = mask_draws < 0.7
            photos = self.sample_photos(concepts).lerp(concept_means, concept_weights * mixup_mask)
            return photos.lerp(photos.roll(5, 0), batch_weights / 2)
        offsets = (torch.rand(concepts.shape).to(concepts.device) * self.photo_counts[concepts]).long()
        starts = self.photo_counts.cumsum(0) - self.photo_counts  # [concept], the row of its first photo
        return self.features[starts[concepts] + offsets]

    def compute_mean_features(self) -> Tensor:
        """Return the `[concept, feature]` means over each concept's photos."""
        return torch.stack([photos.mean(0) for photos in self.features.split(self.photo_counts.tolist())])

    def sample_pairs(self, pair_count: int, use_mixup: bool = False) -> PhotoPairBatch:
        """Return `pair_count` pairs of photos of different concepts. `use_mixup` is as in `sample_photos`."""
        concepts = self.sample_concepts(pair_count + 1)
        photo_features = self.sample_photos(concepts, use_mixup)
        difference_labels = self.gold_attributes[concepts].diff(dim=0).abs()
        return PhotoPairBatch(photo_features, difference_labels)


@dataclass(frozen=True)
class PhotoPairBatch:
    """The only input of pair-supervised training. Pair `i` has photo `i + 1` as referent and photo `i` as context."""

    photo_features: Tensor  # [pair + 1, feature]
    difference_labels: Tensor  # [pair, attribute], 1 if exactly one of the two concepts has the attribute
