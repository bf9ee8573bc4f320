"""Pairing and replacement in a population."""

from dataclasses import replace

from refgame.experiments.rl.population import get_scheduled_replacements, sample_listener_indices
from refgame.experiments.rl.settings import FinetuneSettings

SETTINGS = FinetuneSettings(learn="both", population=3, replace_every=100, replace="both", contexts=8)


def test_every_pairing_is_sampled():
    pairings = {tuple(sample_listener_indices(context_index, SETTINGS)) for context_index in range(100)}
    assert len(pairings) == 6


def test_first_replacement_is_due_at_replace_every():
    assert get_scheduled_replacements(0, 99, SETTINGS) == []
    assert get_scheduled_replacements(99, 100, SETTINGS) == [("speaker", 3), ("listener", 3)]


def test_oldest_agent_is_replaced_first():
    settings = replace(SETTINGS, replace="listener")
    assert get_scheduled_replacements(250, 410, settings) == [("listener3", 5), ("listener", 6)]
