"""Detection of judges that are not independent of the agents that they score.

Models are compared by class and weights. Names are insufficient: `l2@visa` contains the judge `visa`, and a partner and
a judge can be two different networks with the same name.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from refgame.agents.adaptive.wrapper import AdaptiveAgent
from refgame.agents.llm.base import PromptedAgent
from refgame.agents.rsa.wrapper import PragmaticAgent
from refgame.games import Game, InputError
from refgame.games.registry import strip_agent_wrappers

from .adapters import AgentAdapter
from .base import Agent
from .registry import load_game_agents
from .serialization import has_saved_agent, load_saved_agent


def find_dependent_judges(judges: Mapping[str, Agent], agents: Iterable[Agent]) -> list[str]:
    """Return the names of the `judges` that are one of `agents`, are part of one, or contain one."""
    agents = list(agents)
    return [
        name
        for name, judge in judges.items()
        if any(_has_submodel(agent, judge) or _has_submodel(judge, agent) for agent in agents)
    ]


def find_training_judges(judges: Mapping[str, Agent], agent: Agent, game: Game) -> list[str]:
    """Return the names of the `judges` that rewarded or validated a fine-tuning in the stored origin of `agent`."""
    listener_factories = load_game_agents(game.kit).listeners
    partners: list[Agent] = []
    for name in set(_list_training_partners(get_base_agent(agent).origin, game)):
        builtin_name = name.lower()
        with suppress(InputError):  # a partner that fails to load cannot be compared
            if builtin_name in judges and builtin_name in listener_factories:
                partner = listener_factories[builtin_name](game)
                partners.append(partner if isinstance(partner, Agent) else judges[builtin_name])
            elif judges and has_saved_agent(Path(name), "listener"):
                partners.append(load_saved_agent(Path(name), "listener", game))
    return find_dependent_judges(judges, partners)


def get_base_agent(agent: Agent) -> Agent:
    """Return `agent` without its RSA and adaptive wrappers."""
    while isinstance(agent, PragmaticAgent | AdaptiveAgent):
        agent = agent.base
    return agent


def is_same_model(first: nn.Module, second: nn.Module) -> bool:
    """Return whether `first` and `second` have the same class and weights. Adapters are unwrapped first."""
    if isinstance(first, PromptedAgent) and isinstance(second, PromptedAgent):
        return first.fingerprint_values[:2] == second.fingerprint_values[:2]  # its name, and its server or revision
    first_model = _unwrap_adapter(first)
    second_model = _unwrap_adapter(second)
    if type(first_model) is not type(second_model):
        return False
    if not isinstance(first_model, nn.Module):
        return True
    first_weights = first_model.state_dict()
    second_weights = second_model.state_dict()
    if first_weights.keys() != second_weights.keys():
        return False
    return all(torch.equal(tensor.cpu(), second_weights[key].cpu()) for key, tensor in first_weights.items())


def _unwrap_adapter(module: nn.Module) -> Any:
    return module.handle.instance if isinstance(module, AgentAdapter) else module


def _has_submodel(container: Agent, agent: Agent) -> bool:
    """Return whether `container`, or any of its submodules, is the same model as the base of `agent`."""
    base = get_base_agent(agent)
    return any(is_same_model(base, module) for module in container.modules())


def _list_training_partners(origin: Mapping[str, Any], game: Game) -> Iterator[str]:
    """Yield the base names of the partners and validators of every fine-tuning in `origin`."""
    while tuning := origin.get("tuning"):
        if tuning.get("pretrained", True) and tuning.get("learn") != "listener":
            yield from map(strip_agent_wrappers, tuning.get("partners") or game.kit.partners)
            validator = tuning.get("validator") or game.kit.validators.get("speaker")
            if validator:
                yield strip_agent_wrappers(validator)
        origin = origin.get("started_from") or {}
