"""Warnings about the assigned agents that can be determined before they play. They become `notes` in the results."""

from collections.abc import Iterator

from refgame.agents.adaptive.wrapper import AdaptiveAgent
from refgame.agents.base import Agent, Speaker, iter_agent_modules
from refgame.agents.compatibility import find_incompatibility, find_known_words, find_unusable_alternatives
from refgame.games import Game, InputError, Rounds
from refgame.utils.credentials import hash_credentials

from .settings import is_human

AgentsByRole = dict[str, dict[str, Agent]]  # "speaker" or "listener" -> agent name -> agent


def iter_compatibility_warnings(game: Game, rounds: Rounds | None, agents_by_role: AgentsByRole) -> Iterator[str]:
    """Yield a warning for each mismatch between an agent and its partner, `game` or the recorded `rounds`."""
    for speaker_name, speaker in agents_by_role["speaker"].items():
        for listener_name, listener in agents_by_role["listener"].items():
            if find_known_words(listener, game, rounds) is not None:
                continue  # the results count this listener's out-of-vocabulary messages instead
            if reason := find_incompatibility(speaker, game, partner=listener):
                yield f"{speaker_name} {reason} than {listener_name}."
    if rounds:
        yield from _iter_recorded_round_warnings(rounds, agents_by_role)
    yield from _iter_agent_warnings(game, rounds, agents_by_role["speaker"] | agents_by_role["listener"])


def iter_adaptation_warnings(agents_by_role: AgentsByRole, has_history: bool) -> Iterator[str]:
    """Yield a warning for each adaptive agent that cannot adapt because `has_history` is False.

    Raises an `InputError` if a speaker that may adapt would play repeated games with more than one listener.
    """
    for agents in agents_by_role.values():
        for name, agent in agents.items():
            is_adaptive = any(isinstance(module, AdaptiveAgent) for module in agent.modules())
            if is_adaptive and not has_history:
                yield f"{name} is only its base here: it adapts when it plays repetitions=N or a table's repetitions."
            can_use_history = any(module.can_use_history for module in iter_agent_modules(agent))
            may_adapt = has_history and isinstance(agent, Speaker) and can_use_history
            if may_adapt and len(agents_by_role["listener"]) > 1:
                raise InputError(
                    f"in a repeated game, {name} can adapt to only one of the listeners: run each pair separately"
                )


def _iter_recorded_round_warnings(rounds: Rounds, agents_by_role: AgentsByRole) -> Iterator[str]:
    """Yield warnings about listeners that ignore the prior of `rounds`, and replayed responses that were not human."""
    if rounds.context.prior is not None:
        for name, listener in agents_by_role["listener"].items():
            if not listener.can_use_prior:
                yield f"{name} does not use the rounds' prior; l1, l2 … do."
    participant_roles = rounds.source.get("participants_seat")  # [round]; only a study's rounds have this column
    if participant_roles is None:
        return
    for role, response_kind in (("speaker", "messages"), ("listener", "choices")):
        if not any(map(is_human, agents_by_role[role].values())):
            continue
        if model_count := int((participant_roles != role).sum()):
            yield f"human replays what was recorded, and {model_count:,} of these {response_kind} were a model's."


def _iter_agent_warnings(game: Game, rounds: Rounds | None, agents: dict[str, Agent]) -> Iterator[str]:
    """Yield warnings about unusable alternatives, overlap with training data, and different training settings."""
    game_settings = game.provenance.build_origin().get("settings")
    for name, agent in agents.items():
        if unusable_messages := find_unusable_alternatives(agent, game, rounds):
            examples = ", ".join(map(repr, unusable_messages[:10]))
            yield f"{name} can use these listed messages for no candidate: {examples}."
        submodules = [module for module in agent.modules() if isinstance(module, Agent)]
        origins = [module.origin for module in submodules]
        merged_origins = [module.merged_origin for module in submodules]
        if overlap := game.provenance.compute_train_overlap(merged_origins, rounds):
            yield f"{name} learned from the targets of {overlap:.0%} of these rounds, so they are not held out from it."
        training_settings = [hash_credentials(origin["settings"]) for origin in origins if "settings" in origin]
        if mismatches := [settings for settings in training_settings if settings != game_settings]:
            yield f"{name} learned this game with the settings {mismatches[0]}, and here they are {game_settings}."
