"""The image game's arms for `task=compare`."""

from collections.abc import Iterator
from typing import cast

from refgame.agents import pragmatic
from refgame.experiments.papers.replicate import ArmGenerator, ExperimentArm, SeedReplicate
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.games import ImageGame
from refgame.games.images.visa import build_attribute_matrix, load_visa

from .data import AttributeDataset
from .training import train_best_model, train_classifier


def get_arm_generators() -> list[ArmGenerator]:
    """Return a single generator, since all arms train on the full dataset."""
    return [_train_arms]


def _train_arms(replicate: SeedReplicate) -> Iterator[ExperimentArm]:
    """Yield two supervised speakers, each also as S1, and a fine-tuned speaker.

    The reward reveals gold attributes, so the fair baseline for fine-tuning is the classifier, which trains on them.
    """
    game = cast(ImageGame, replicate.game)
    attributes, gold_attributes = build_attribute_matrix(load_visa(game.data), game.album.concepts)
    concepts_by_split = game.album.split_concepts(game.fold)
    train = AttributeDataset.from_album(game.album, gold_attributes, concepts_by_split["train"], replicate.device)
    dev = AttributeDataset.from_album(game.album, gold_attributes, concepts_by_split["dev"], replicate.device)
    checkpoint_store = replicate.checkpoint_store
    with use_torch_seed(replicate.seed):
        pair_speaker, _ = train_best_model(attributes, train, dev, checkpoint_store.with_prefix("best"))
        classifier_speaker, _ = train_classifier(attributes, train, dev, checkpoint_store.with_prefix("classifier"))
    for name, s0 in (("supervised by pairs", pair_speaker), ("attribute classifier", classifier_speaker)):
        yield name, 1.0, s0, "visa"
        s1 = pragmatic(s0.get_shared_weights_agent(), 1, s0, game.max_words)
        yield f"{name} + S1", 1.0, s1, "visa"
    yield "fine-tuned", 1.0, replicate.finetune_speaker("tuned", speaker=pair_speaker), "visa"
