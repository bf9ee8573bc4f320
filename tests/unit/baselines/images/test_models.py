"""The F1 scores of the image game's attribute models."""

import pytest
import torch

from refgame.baselines.images.data import AttributeDataset
from refgame.baselines.images.models import compute_f1_scores


def test_f1_scores_match_manual_calculation():
    class ConstantModel(torch.nn.Module):
        def forward(self, photos, referent, context):
            return torch.tensor([[0.9, 0.9, 0.1, 0.1]]).expand(len(referent), -1)

    gold_attributes = torch.tensor([[1.0, 0, 1, 1], [0, 0, 0, 0]])
    dataset = AttributeDataset(torch.zeros(2, 1), torch.tensor([1, 1]), gold_attributes)
    precision, recall, f1 = compute_f1_scores(ConstantModel(), dataset).values()
    assert precision == pytest.approx(1 / 2)
    assert recall == pytest.approx(1 / 3)
    assert f1 == pytest.approx(2 / 5)
