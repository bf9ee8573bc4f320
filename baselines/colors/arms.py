"""The colour game's arms for `task=compare`."""

from collections.abc import Sequence

from refgame.agents.base import Agent
from refgame.experiments.papers.arms import list_corpus_arm_generators
from refgame.experiments.papers.replicate import ArmGenerator, SeedReplicate
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.settings import NO_OVERRIDES
from refgame.utils.checkpoint_store import CheckpointStore

from .recipes import train_model


def get_arm_generators(shares: Sequence[float]) -> list[ArmGenerator]:
    """Return one generator for each fraction of the training data in `shares`."""
    return list_corpus_arm_generators(_train_arm_model, ("l0", "contrast"), shares)


def _train_arm_model(
    name: str, dataset: MessageDataset, checkpoint_store: CheckpointStore, replicate: SeedReplicate
) -> Agent:
    return train_model(name, dataset, None, NO_OVERRIDES, checkpoint_store, replicate.is_from_0_2_0)
