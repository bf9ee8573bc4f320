"""The models of tables 2 and 3 of Lazaridou et al. (2016), and their precision, recall and F1.

Each model is called with `photos [photo, feature]` and with the rows of each pair's referent and context. It returns
`[pair, attribute]` scores, which exceed 0.5 for the attributes that it predicts to differ.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from refgame.agents.images.attributes import AttributeNetwork

from .data import AttributeDataset

RowIndex = Tensor | slice

_DISCRIMINATIVE_HIDDEN_SIZE = 60  # as in DAN
_PHOTO_SAMPLE_COUNT = 10  # pairs of photos for each pair of concepts


def compute_soft_xor(first: Tensor, second: Tensor) -> Tensor:
    """Return the probability that exactly one of two independent events occurs, given `first` and `second`."""
    return first + second - 2 * first * second


class AttributeModel(nn.Module):
    """An attribute `network`, and a layer or function `compare` of its probabilities for two photos."""

    def __init__(self, network: AttributeNetwork, compare: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.network = network
        self.compare = compare

    def predict_attributes(self, photos: Tensor) -> Tensor:
        """Return the `[photo, attribute]` probabilities for `photos [photo, feature]`."""
        return self.network(photos).sigmoid()

    def forward(self, photos: Tensor, referent_rows: RowIndex, context_rows: RowIndex) -> Tensor:
        """Return the `[pair, attribute]` difference scores, by comparing the attribute probabilities of `photos`."""
        probabilities = self.predict_attributes(photos)
        return self.compare(probabilities[referent_rows], probabilities[context_rows])


class NoAttributeLayerModel(nn.Module):
    """The paper's ablation: one hidden layer of DAN's size predicts the differences directly from both photos."""

    def __init__(self, feature_count: int, attribute_count: int) -> None:
        super().__init__()
        self.network = AttributeNetwork(2 * feature_count, _DISCRIMINATIVE_HIDDEN_SIZE, hidden=0, dropout=0)
        self.output = nn.Linear(_DISCRIMINATIVE_HIDDEN_SIZE, attribute_count)

    def forward(self, photos: Tensor, referent_rows: RowIndex, context_rows: RowIndex) -> Tensor:
        """Return the `[pair, attribute]` difference scores, from the concatenated features of each pair of `photos`."""
        pair_features = torch.cat([photos[referent_rows], photos[context_rows]], -1)
        return self.output(self.network(pair_features).sigmoid())


class RandomBaseline(nn.Module):
    """The paper's random baseline, which samples attributes and differences with their frequencies in `train`."""

    def __init__(self, train: AttributeDataset) -> None:
        super().__init__()
        self.attribute_frequencies = train.gold_attributes.mean(0)

    def predict_attributes(self, photos: Tensor) -> Tensor:
        """Return `[photo, attribute]` Bernoulli samples, which ignore the features of `photos`."""
        return self.attribute_frequencies.expand(len(photos), -1).bernoulli()

    def forward(self, photos: Tensor, referent_rows: RowIndex, context_rows: RowIndex) -> Tensor:
        """Return `[pair, attribute]` Bernoulli samples, which ignore the features of `photos`."""
        difference_probabilities = compute_soft_xor(self.attribute_frequencies, self.attribute_frequencies)
        pair_count = len(photos[referent_rows])
        return difference_probabilities.expand(pair_count, -1).bernoulli()


@torch.no_grad()
def compute_f1_scores(model: nn.Module, dataset: AttributeDataset, per_photo: bool = False) -> dict[str, float]:
    """Return the precision, recall and F1 of `model` on `dataset`, micro-averaged at a threshold of 0.5.

    The `discriminative_*` metrics cover all ordered pairs of concepts. The `attribute_*` metrics cover single concepts,
    if `model` predicts attributes. As in the paper, a concept is represented by its mean feature vector. With
    `per_photo`, attributes are evaluated on every photo, and each pair of concepts on ten random pairs of photos.
    """
    concepts = torch.arange(len(dataset.photo_counts), device=dataset.photo_counts.device)
    referent_rows, context_rows = (concepts[:, None] != concepts).nonzero().unbind(-1)
    difference_labels = (dataset.gold_attributes[referent_rows] - dataset.gold_attributes[context_rows]).abs()
    if per_photo:
        feature_samples = [dataset.sample_photos(concepts) for _ in range(_PHOTO_SAMPLE_COUNT)]
    else:
        feature_samples = [dataset.compute_mean_features()]
    differences = torch.stack([model(features, referent_rows, context_rows) for features in feature_samples])
    metrics = _compute_micro_averages("discriminative", differences, difference_labels.expand_as(differences))

    if isinstance(model, AttributeModel | RandomBaseline):
        if per_photo:
            features = dataset.features
            attribute_labels = dataset.gold_attributes.repeat_interleave(dataset.photo_counts, 0)
        else:
            features = feature_samples[0]
            attribute_labels = dataset.gold_attributes
        metrics |= _compute_micro_averages("attribute", model.predict_attributes(features), attribute_labels)
    return metrics


def _compute_micro_averages(task: str, scores: Tensor, labels: Tensor) -> dict[str, float]:
    """Return the precision, recall and F1 of `scores > 0.5` against `labels`, with `task` as the keys' prefix."""
    predictions = scores > 0.5
    true_positive_count = float((predictions * labels).sum())
    predicted_count = float(predictions.sum())
    positive_count = float(labels.sum())
    return {
        f"{task}_precision": true_positive_count / max(predicted_count, 1),
        f"{task}_recall": true_positive_count / max(positive_count, 1),
        f"{task}_f1": 2 * true_positive_count / max(predicted_count + positive_count, 1),
    }
