"""Resolves a task's settings into the agents for each role and the rounds that they play."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refgame.agents.base import Agent
from refgame.agents.compatibility import find_incompatibility
from refgame.agents.llm.settings import get_role_chat_settings
from refgame.agents.loading import load_agent
from refgame.agents.rsa.settings import flatten_rsa_settings, get_role_rsa_settings
from refgame.agents.serialization import OTHER_ROLE, has_saved_agent
from refgame.games import Game, InputError, Rounds
from refgame.games.registry import strip_agent_wrappers
from refgame.games.repeated import find_pair_start_indices, is_repeated

from .chat_budget import count_round_requests, get_default_episode_count
from .compatibility_warnings import AgentsByRole, iter_adaptation_warnings, iter_compatibility_warnings
from .recorded import load_recorded_rounds, subsample_episodes
from .settings import AgentAssignmentSettings, is_human
from .unused_settings import get_pragmatic_modules, reject_unused_agent_settings


@dataclass
class AgentAssignment:
    """The loaded speakers and listeners of a task, by name, and the rounds that they play."""

    game: Game
    rounds: Rounds | None  # None if the game samples the rounds
    speakers: dict[str, Any]
    listeners: dict[str, Any]
    notes: list[str]  # for the results: skipped default agents, subsampling and compatibility warnings


def assign_agents(
    game: Game, settings: AgentAssignmentSettings, is_crossplay: bool = False, sample_size: int | None = None
) -> AgentAssignment:
    """Load the agents and the recorded rounds that `settings` specify for `game`.

    A role without a specified agent gets the game's first compatible default agent, or all of them if `is_crossplay`.
    If `sample_size` is set, a corpus is subsampled to that many episodes.
    """
    rounds = load_recorded_rounds(game, settings) if settings.is_replay else None
    rsa_values = flatten_rsa_settings(settings.rsa)
    notes: list[str] = []
    if rounds and sample_size and settings.rounds is None:
        rounds, notes = subsample_episodes(rounds, sample_size, settings.seed)

    def load_role_agent(agent_spec: Any, role: str) -> Agent:
        rsa, proposer = get_role_rsa_settings(rsa_values, role)
        return load_agent(agent_spec, role, game, rsa, proposer, rounds, get_role_chat_settings(settings.chat, role))

    agents_by_role: AgentsByRole = {}
    for role in OTHER_ROLE:
        specs_by_name = _index_specs_by_name(settings.get_agent_specs(role))
        agents_by_role[role] = {name: load_role_agent(spec, role) for name, spec in specs_by_name.items()}
    notes += _add_default_agents(agents_by_role, game, rounds, settings, is_crossplay, load_role_agent)
    speakers = agents_by_role["speaker"]
    if settings.has_rollouts and settings.is_choice_replay and not all(map(is_human, speakers.values())):
        raise InputError("listener=human replays the choices that followed human messages: it needs speaker=human")

    if rounds and settings.rounds is None and not sample_size and settings.should_sample_corpus_for_chat:
        rounds, sample_notes = _limit_chat_requests(rounds, agents_by_role, settings.seed)
        notes += sample_notes
    if rounds:
        notes += rounds.notes
    notes += iter_compatibility_warnings(game, rounds, agents_by_role)
    has_history = settings.has_rollouts and bool(is_repeated(rounds) or getattr(settings, "repetitions", None))
    notes += iter_adaptation_warnings(agents_by_role, has_history)
    reject_unused_agent_settings(game, rounds, agents_by_role, settings)
    return AgentAssignment(game, rounds, speakers, agents_by_role["listener"], notes)


def get_active_rsa_settings(agents: Mapping[str, Agent]) -> dict[str, Any] | None:
    """Return the RSA settings of the first of `agents` that scores alternatives, without None values; else None."""
    for agent in agents.values():
        if pragmatic_modules := get_pragmatic_modules(agent):
            return {name: value for name, value in pragmatic_modules[0].settings.items() if value is not None}
    return None


def get_agent_name(agent: Any) -> str:
    """Return the name of `agent` in results: the string itself for a name or path, or else the class name."""
    if isinstance(agent, str | Path):
        return str(agent)
    return agent.__name__ if isinstance(agent, type) else type(agent).__name__


def _index_specs_by_name(agent_specs: Any) -> dict[str, Any]:
    """Return `agent_specs`, a mapping or a list, as a dictionary by agent name."""
    if isinstance(agent_specs, Mapping):
        specs_by_name = dict(agent_specs)
    else:
        specs_by_name = {get_agent_name(spec): spec for spec in agent_specs}
    if len(specs_by_name) != len(agent_specs):
        raise InputError("a role lists an agent twice: give each a unique name, as in {'first': …, 'second': …}")
    return specs_by_name


def _add_default_agents(
    agents_by_role: AgentsByRole,
    game: Game,
    rounds: Rounds | None,
    settings: AgentAssignmentSettings,
    is_crossplay: bool,
    load_role_agent: Callable[[Any, str], Agent],
) -> list[str]:
    """Fill each required, empty role of `agents_by_role` in place. Return a note for each incompatible default."""
    has_human_speaker = any(map(is_human, agents_by_role["speaker"].values()))
    messages: Any = rounds.require_messages() if rounds and has_human_speaker else []
    notes = []
    for role, agents in agents_by_role.items():
        if agents or role not in settings.agent_roles:
            continue
        partners = agents_by_role[OTHER_ROLE[role]]
        skip_reasons = []
        for name in _iter_default_agent_names(game, role, is_crossplay, list(partners)):
            agent = load_role_agent(name, role)
            incompatibilities = (
                find_incompatibility(agent, game, rounds, messages, partner) for partner in partners.values() or [None]
            )
            if reason := next(filter(None, incompatibilities), None):
                skip_reasons.append(f"{name} {reason}")
                continue
            agents[name] = agent
            if not is_crossplay:
                break
        if not agents:
            key = f"{role}s" if is_crossplay else role
            raise InputError(
                f"no default {role} can play these rounds ({'; '.join(skip_reasons)}): specify one with {key}="
            )
        notes += [f"The usual {role} was passed over: {reason}." for reason in skip_reasons]
    return notes


def _iter_default_agent_names(game: Game, role: str, is_crossplay: bool, partner_names: list[str]) -> Iterator[str]:
    """Yield the game's default agents for `role`, then one from the partner's run, which shares its language."""
    kit_field = f"crossplay_{role}s" if is_crossplay else f"usual_{role}s"
    yield from getattr(game.kit, kit_field)
    if not is_crossplay and partner_names:
        run_directory = strip_agent_wrappers(partner_names[0])
        if has_saved_agent(Path(run_directory).expanduser(), role):
            yield run_directory
        elif has_saved_agent(Path(run_directory).expanduser(), "speaker"):
            yield f"l1@{run_directory}"


def _limit_chat_requests(rounds: Rounds, agents_by_role: AgentsByRole, seed: int) -> tuple[Rounds, list[str]]:
    """Return a small sample of a corpus's `rounds` and a note on it, if a chat model plays; otherwise all of them."""
    speakers = agents_by_role["speaker"].values()
    listeners = agents_by_role["listener"].values()
    requests_per_round = count_round_requests(speakers, listeners, rounds.context.size)
    if not requests_per_round:
        return rounds, []
    episode_count = len(find_pair_start_indices(rounds)) if is_repeated(rounds) else len(rounds)
    default_count = get_default_episode_count(requests_per_round, math.ceil(len(rounds) / episode_count))
    if default_count < episode_count:
        return subsample_episodes(rounds, default_count, seed)
    return rounds, []
