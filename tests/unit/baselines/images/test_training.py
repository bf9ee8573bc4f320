"""Training the image game's speakers on pairs of concepts."""

import pytest
import torch

from refgame.baselines.images import training
from refgame.baselines.images.data import AttributeDataset
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.games import Album
from refgame.games.images.visa import build_attribute_matrix, load_visa
from refgame.utils.checkpoint_store import NULL_CHECKPOINT_STORE


@pytest.mark.slow
@pytest.mark.data("visa")
@pytest.mark.parametrize("train_model", [training.train_dan, training.train_best_model])
def test_pair_training_uses_no_held_out_concept_and_no_gold_vector(train_model, monkeypatch):
    monkeypatch.setattr(training, "_STEPS_PER_EPOCH", 2)
    monkeypatch.setattr(training, "compute_f1_scores", lambda *_: {"discriminative_f1": 0.0})
    album = Album.load()
    concepts_by_split = album.split_concepts()
    attributes, gold_attributes = build_attribute_matrix(load_visa(), album.concepts)

    def train_weights():
        train_dataset = AttributeDataset.from_album(album, gold_attributes, concepts_by_split["train"])
        dev_dataset = AttributeDataset.from_album(album, gold_attributes, concepts_by_split["dev"])
        with use_torch_seed(0):
            speaker, _ = train_model(attributes, train_dataset, dev_dataset, NULL_CHECKPOINT_STORE)
        return torch.cat([tensor.flatten() for tensor in speaker.state_dict().values()])

    expected = train_weights()
    held_out_concepts = torch.cat([concepts_by_split["dev"], concepts_by_split["test"]])
    album.features[album.get_photo_indices(held_out_concepts)] = torch.nan
    gold_attributes[held_out_concepts] = ~gold_attributes[held_out_concepts]
    # Inverting an attribute for all concepts changes every gold vector, but no difference within a pair.
    gold_attributes[:, ::2] = ~gold_attributes[:, ::2]
    assert torch.equal(train_weights(), expected)
