"""The agents and networks that belong to each game. `agents/<game>/registry.py` lists those of one game."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from refgame.games import Kit
from refgame.games.registry import GAMES

from .base import Agent, Listener, Speaker
from .llm.huggingface import HuggingFaceListener, HuggingFaceSpeaker
from .nn.feature_networks import (
    FeatureListener,
    FeatureSlotListener,
    FeatureSlotSpeaker,
    FeatureSpeaker,
    make_untrained_agents,
    make_untrained_slot_agents,
)

type AgentFactory = Callable[[Any], Any]  # game -> an agent, or an object that an adapter can wrap
type PairFactory = Callable[[Any, list[str]], tuple[Speaker, Listener]]  # (game, words) -> untrained agents

_GENERIC_NETWORKS = (
    FeatureListener,
    FeatureSpeaker,
    FeatureSlotListener,
    FeatureSlotSpeaker,
    HuggingFaceListener,
    HuggingFaceSpeaker,
)


@dataclass(frozen=True, kw_only=True)
class GameAgents:
    """One game's agents. `Kit.agents_entry_point` names an instance.

    Args:
        speakers, listeners: factories by agent name. `s0`, `l0`, `random` and `human` have built-in defaults.
        judges: factories by judge name. A factory raises `InputError` if its judge does not apply to the game.
        networks: the classes that can be saved and loaded. Each declares its own `architecture`.
        make_untrained_agents: creates the speaker and the listener of `pretrained=false`.
        make_untrained_soft_agents: the same for `algorithm=gumbel`, whose agents exchange `SoftMessages`.
        untrained_agents_by_network: the factory for each value of `network=`, which replaces both of those.
    """

    speakers: Mapping[str, AgentFactory] = field(default_factory=dict)
    listeners: Mapping[str, AgentFactory] = field(default_factory=dict)
    judges: Mapping[str, AgentFactory] = field(default_factory=dict)
    networks: Sequence[type[Agent]] = ()
    make_untrained_agents: PairFactory = make_untrained_agents
    make_untrained_soft_agents: PairFactory = make_untrained_slot_agents
    untrained_agents_by_network: Mapping[str, PairFactory] = field(default_factory=dict)


def load_game_agents(kit: Kit) -> GameAgents:
    """Return the agents of `kit.agents_entry_point`, updated with the factories that `kit` holds itself."""
    registered = pkgutil.resolve_name(kit.agents_entry_point) if kit.agents_entry_point else GameAgents()
    return GameAgents(
        speakers={**registered.speakers, **kit.speakers},
        listeners={**registered.listeners, **kit.listeners},
        judges={**registered.judges, **kit.judges},
        networks=registered.networks,
        make_untrained_agents=kit.untrained_pair or registered.make_untrained_agents,
        make_untrained_soft_agents=kit.soft_pair or registered.make_untrained_soft_agents,
        untrained_agents_by_network=registered.untrained_agents_by_network,
    )


def iter_networks(*first_kits: Kit) -> Iterator[type[Agent]]:
    """Yield every registered network class, those of `first_kits` before those of the other games.

    A game's agents are imported only when the iteration reaches them.
    """
    yield from _GENERIC_NETWORKS
    for kit in sorted(GAMES.values(), key=lambda kit: kit not in first_kits):
        yield from load_game_agents(kit).networks


def find_network(architecture: Any, *first_kits: Kit) -> type[Agent] | None:
    """Return the registered class with the given `architecture`, or None. `first_kits` are searched first."""
    for network in iter_networks(*first_kits):
        if network.architecture == architecture:
            return network
    return None


def is_pretrained_subclass(agent_class: type[Agent]) -> bool:
    """Return whether `agent_class` inherits the `architecture` of a registered network, without being that network."""
    return agent_class.architecture is not None and "architecture" not in vars(agent_class)
