"""Pairing and replacement in a population of speakers and listeners. A single pair is a population of size 1."""

import numpy as np

from .settings import FinetuneSettings


def get_module_id(role: str, agent_index: int) -> str:
    """Return the RLlib module id of the agent of `role` at `agent_index`: `speaker`, `speaker2`, `speaker3` …"""
    return f"{role}{agent_index + 1}" if agent_index else role


def get_module_role(module_id: str) -> str:
    """Return the role in `module_id`: `speaker` or `listener`."""
    return module_id.rstrip("0123456789")


def sample_listener_indices(first_context_index: int, settings: FinetuneSettings) -> list[int]:
    """Return the index of each speaker's listener in the training step that starts at `first_context_index`."""
    rng = np.random.default_rng([settings.seed, first_context_index])
    return rng.permutation(settings.population).tolist()


def get_scheduled_replacements(
    previous_episode_count: int, episode_count: int, settings: FinetuneSettings
) -> list[tuple[str, int]]:
    """Return the replacements that are due after `previous_episode_count` episodes, up to `episode_count` inclusive.

    Each is a module id and the serial number of its new agent, for `FinetuneSetup.create_learner`. The oldest agent is
    replaced first.
    """
    interval = settings.replace_every
    if not interval:
        return []
    roles = ["speaker", "listener"] if settings.replace == "both" else [settings.replace]
    replacements = []
    for replacement_index in range(previous_episode_count // interval, episode_count // interval):
        agent_index = replacement_index % settings.population
        serial_number = settings.population + replacement_index
        replacements += [(get_module_id(role, agent_index), serial_number) for role in roles]
    return replacements
