"""The plain data that fine-tuning stores: trained agents, and the contents of `checkpoint.pt`."""

from pathlib import Path
from typing import Any, TypedDict

from torch import Tensor

from refgame.agents import save_agent
from refgame.agents.base import Agent
from refgame.agents.serialization import has_saved_agent
from refgame.experiments.fingerprints import serialize_finetune_settings
from refgame.experiments.run_folder import MetricCurves
from refgame.games import InputError

from .finetune_setup import FinetuneSetup
from .population import get_module_id


class AlgorithmState(TypedDict):
    """The state from which `Success` continues training."""

    learner: dict[str, Any]  # RLlib's state of the `rl_module` and the `optimizer`, as tensors
    contexts_played: int
    contexts_replaced_up_to: int


class BestCheckpoint(TypedDict, total=False):
    """The weights with the best validation score. Until the first evaluation after an update, it has only `score`."""

    score: float
    episodes: int  # the number of training episodes before the evaluation
    weights: dict[str, dict[str, Tensor]]  # state dictionaries by module id


class Checkpoint(AlgorithmState):
    """The contents of `checkpoint.pt`."""

    identity: dict[str, Any]  # the run's fingerprint
    best: BestCheckpoint
    curves: MetricCurves


def save_learners(
    learners: dict[str, Agent],
    output_directory: Path,
    setup: FinetuneSetup,
    extra_origin: dict[str, Any] | None = None,
    overwrite: bool = True,
) -> None:
    """Save the first pair of `learners`, and in a population also every pair under `population/NUMBER`.

    Args:
        learners: the agents by module id.
        output_directory: where the first pair is saved.
        setup: its game and settings are recorded in each agent's `origin`.
        extra_origin: further entries for each agent's `origin`, which take precedence.
        overwrite: if False, raise `InputError` if `output_directory` already contains an agent of a trained role.
    """
    settings = setup.settings
    if not overwrite and any(has_saved_agent(output_directory, role) for role in settings.learner_roles):
        raise InputError(
            f"{output_directory} already contains an agent, which is never overwritten: use a new directory"
        )
    tuning = serialize_finetune_settings(settings) | {"max_words": setup.max_words}
    origin = setup.game.provenance.build_origin() | {"tuning": tuning}
    origin |= extra_origin or {}

    agent_indices_by_directory = {output_directory: 0}
    if settings.population > 1:
        for agent_index in range(settings.population):
            agent_indices_by_directory[output_directory / "population" / str(agent_index + 1)] = agent_index
    for directory, agent_index in agent_indices_by_directory.items():
        for role in settings.learner_roles:
            agent = learners[get_module_id(role, agent_index)]
            save_agent(agent, directory, origin | {"started_from": agent.origin})
        setup.game.provenance.save_agent_assets(directory)
