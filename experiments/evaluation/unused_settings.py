"""Rejects settings that have no effect on the loaded agents and rounds."""

from collections.abc import Iterator

from refgame.agents.base import Agent
from refgame.agents.llm.base import reject_unused_chat_settings
from refgame.agents.rsa.settings import flatten_rsa_settings, get_role_rsa_settings
from refgame.agents.rsa.speaker import PragmaticSpeaker
from refgame.agents.rsa.wrapper import PragmaticAgent
from refgame.games import Game, Rounds
from refgame.utils.config import reject_unused_setting

from .compatibility_warnings import AgentsByRole
from .settings import AgentAssignmentSettings, is_human

_KeysAndReasons = Iterator[tuple[str, str]]  # the arguments of `reject_unused_setting`


def get_pragmatic_modules(agent: Agent) -> list[PragmaticAgent]:
    """Return the RSA wrappers in `agent` that score alternative messages, outermost first."""
    return [module for module in agent.modules() if isinstance(module, PragmaticAgent) and module.needs_alternatives]


def reject_unused_agent_settings(
    game: Game, rounds: Rounds | None, agents_by_role: AgentsByRole, settings: AgentAssignmentSettings
) -> None:
    """Raise an `InputError` if one of `settings` has no effect on `agents_by_role` or on the replayed `rounds`."""
    unused_settings = list(_iter_unused_rsa_settings(agents_by_role, settings))
    if not settings.has_participants:  # a study may have no speaker agent, and practice rounds of another size
        unused_settings += _iter_unused_game_settings(game, rounds, agents_by_role, settings)
    if unused_settings:
        reject_unused_setting(*unused_settings[0])
    reject_unused_chat_settings(settings.chat, {role: list(agents.values()) for role, agents in agents_by_role.items()})


def _iter_unused_rsa_settings(agents_by_role: AgentsByRole, settings: AgentAssignmentSettings) -> _KeysAndReasons:
    """Yield each key of `settings.rsa`, such as `rsa.alpha` or `rsa.listener.alpha`, that affects no agent."""
    rsa_values = flatten_rsa_settings(settings.rsa)
    used_keys: set[str] = set()
    for role, agents in agents_by_role.items():
        role_rsa, _ = get_role_rsa_settings(rsa_values, role)
        used_names: set[str] = set()
        for agent in agents.values():
            wrappers = get_pragmatic_modules(agent)
            if wrappers and wrappers[0].rsa == role_rsa:
                used_names |= _get_used_rsa_setting_names(wrappers[0], settings)
        used_keys |= {f"{role}.{name}" for name in used_names}
        used_keys |= {name for name in used_names if f"{role}.{name}" not in rsa_values}  # not overridden for this role
    for key in rsa_values.keys() - used_keys:
        hint = ""
        if key.endswith("alpha") and used_keys:
            hint = " (one speaker step's best message is the same for any alpha)"
        agent_names = ", ".join([*agents_by_role["speaker"], *agents_by_role["listener"]])
        yield f"rsa.{key}", f"on {agent_names} as set{hint}"


def _iter_unused_game_settings(
    game: Game, rounds: Rounds | None, agents_by_role: AgentsByRole, settings: AgentAssignmentSettings
) -> _KeysAndReasons:
    """Yield `max_words` or `context_size` if the user has set it, and the replayed `rounds` override it."""
    if "max_words" in settings.provided_keys and all(map(is_human, agents_by_role["speaker"].values())):
        modules = (module for listener in agents_by_role["listener"].values() for module in listener.modules())
        wrappers = [module for module in modules if isinstance(module, PragmaticAgent)]
        # RSA reads `max_words` for its alternatives, and the literal speaker under l1 for its list of true messages.
        if not any(wrapper.needs_alternatives or wrapper.base.has_literal_semantics for wrapper in wrappers):
            yield "max_words", "on speaker=human"
    if "context_size" in settings.provided_keys and rounds and rounds.context.size != game.context_size:
        yield "context_size", "on rounds that name their distractors"


def _get_used_rsa_setting_names(agent: PragmaticAgent, settings: AgentAssignmentSettings) -> set[str]:
    """Return the names of the `rsa.*` settings that affect `agent` in a task with `settings`."""

    def count_proposals(set_count: int, sample_count: int) -> int:
        return agent.proposer.count_proposals(2, set_count, sample_count, agent.max_words)

    is_speaker = isinstance(agent, PragmaticSpeaker)
    has_fixed_alternatives = count_proposals(1, 2) == count_proposals(1, 1)
    is_used_by_name = {
        "proposer": not agent.rsa.alternatives,
        "alternatives": True,
        "fluency": is_speaker,
        "alpha": not is_speaker or settings.decoding == "sample" or agent.depth > 2 or agent.settings["cost"],
        "cost": not has_fixed_alternatives or agent.max_words > 1 or not agent.proposer.uses_game_words,
        "samples": not has_fixed_alternatives,
        "sets": not (is_speaker and settings.has_rollouts) and count_proposals(2, 1) != count_proposals(1, 1),
    }
    return {name for name, is_used in is_used_by_name.items() if is_used}
