"""The image game's concept splits and sampled rounds."""

import pytest
import torch
from helpers import make_dice

from refgame.games import ImageGame


def get_concepts_by_split(album, fold):
    return {split: set(concepts.tolist()) for split, concepts in album.split_concepts(fold).items()}


@pytest.mark.parametrize("fold", range(5))
def test_splits_partition_the_concepts(images, fold):
    concept_sets = get_concepts_by_split(images.album, fold).values()
    assert sum(map(len, concept_sets)) == len(images.album.concepts)
    assert len(set().union(*concept_sets)) == len(images.album.concepts)


@pytest.mark.parametrize("fold", range(5))
def test_twin_concepts_share_a_split(images, fold):
    for concepts in get_concepts_by_split(images.album, fold).values():
        assert {images.album.twin[concept] for concept in concepts} <= concepts


@pytest.mark.parametrize("fold", range(5))
def test_dev_and_test_cover_the_same_categories(images, fold):
    concepts_by_split = get_concepts_by_split(images.album, fold)
    dev_categories = {images.album.categories[concept] for concept in concepts_by_split["dev"]}
    test_categories = {images.album.categories[concept] for concept in concepts_by_split["test"]}
    assert dev_categories == test_categories


def test_no_dev_concept_is_a_test_concept_of_any_fold(images):
    folds = [get_concepts_by_split(images.album, fold) for fold in range(5)]
    dev_concepts = set().union(*(fold["dev"] for fold in folds))
    test_concepts = set().union(*(fold["test"] for fold in folds))
    assert dev_concepts.isdisjoint(test_concepts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("split", "context_size"), [("test", 2), ("dev", 4), pytest.param("train", 2, marks=pytest.mark.slow)]
)
def test_rounds_have_distinct_concepts_of_the_split(split, context_size):
    game = ImageGame(context_size, split=split)
    rounds = game.deal(make_dice(20_000))
    context = rounds.get_target_first_context()
    concepts = torch.from_numpy(game.get_concept_indices(context))  # [round, candidate]
    twins = torch.tensor(game.album.twin)[concepts]

    assert set(concepts.flatten().tolist()) == set(game.album.split_concepts()[split].tolist())
    assert (concepts.sort().values.diff() > 0).all()
    assert (twins[:, 1:] != twins[:, :1]).all()
    assert game.classify_contexts(context).tolist() == [game.conditions[index] for index in rounds.condition.tolist()]
