"""The fingerprint of each task: the values that determine a run's output, which a resumed run must match.

Stored runs contain these keys and values, so neither may change. A new key must be None for the runs that lack it.
"""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from refgame.agents.adapters import AgentAdapter
from refgame.agents.base import Agent
from refgame.agents.llm.base import PromptedAgent, find_prompted_agents
from refgame.agents.llm.language_model import load_language_model
from refgame.agents.llm.settings import parse_hugging_face_name
from refgame.agents.registry import is_pretrained_subclass
from refgame.agents.rsa.wrapper import PragmaticAgent
from refgame.games import Game, Rounds
from refgame.games.registry import strip_agent_wrappers
from refgame.utils.downloads import compute_sha256

from .papers.settings import CompareSettings
from .rl.settings import FinetuneSettings
from .settings import BaseTaskSettings
from .supervised.settings import TrainSettings

if TYPE_CHECKING:
    from .evaluation.plan import EvaluationPlan

# These do not affect a run's output, so a resumed run may change them.
_FIELDS_OUTSIDE_FINGERPRINT = {"device", "workers", "num_learners", "ray_address", "snapshot_every", "provided_keys"}


def compute_settings_fingerprint(game: Game, settings: BaseTaskSettings) -> dict[str, Any]:
    """Return the fingerprint of `reproduce`: the name of `game`, and `settings`."""
    return {"game": game.name} | _get_setting_values(settings)


def compute_training_fingerprint(game: Game, settings: TrainSettings) -> dict[str, Any]:
    """Return the fingerprint of `train`."""
    fingerprint = _get_setting_values(settings) | game.provenance.build_origin()
    return fingerprint | _identify_training_inputs(game, settings.corpus, settings.model)


def compute_comparison_fingerprint(game: Game, settings: CompareSettings, has_generic_arms: bool) -> dict[str, Any]:
    """Return the fingerprint of `compare`. `has_generic_arms` is False if the arms are the game's own."""
    fingerprint = compute_settings_fingerprint(game, settings) | {"max_words": game.word_limit}
    if has_generic_arms:
        fingerprint |= game.provenance.build_origin() | {"context_size": game.context_size}
    return fingerprint | _identify_training_inputs(game, settings.corpus, settings.model or "")


def _identify_training_inputs(game: Game, corpus: Any, model: str) -> dict[str, str]:
    """Return the hash of `corpus` if it is a file, and the revision of `model` if it is from Hugging Face."""
    identifiers = {}
    if isinstance(corpus, str | Path):
        identifiers["corpus"] = compute_sha256(game.corpus_reader.resolve_corpus_path(corpus))
    if name := parse_hugging_face_name(strip_agent_wrappers(model)):
        identifiers["model_revision"] = load_language_model(name).revision
    return identifiers


def compute_finetune_fingerprint(
    game: Game, settings: FinetuneSettings, max_words: int, prompted_agents: Sequence[PromptedAgent]
) -> dict[str, Any]:
    """Return the fingerprint of `finetune`, with a speaker's `max_words` and the language models `prompted_agents`."""
    fingerprint = serialize_finetune_settings(settings) | {
        "game": game.name,
        "settings": game.provenance.build_origin().get("settings"),
        "context_size": game.context_size,
        "max_words": max_words,
    }
    if settings.chat or any(agent.is_language_model for agent in prompted_agents):
        values = ascii([agent.fingerprint_values for agent in prompted_agents])
        fingerprint["language models and prompts (by checksum)"] = zlib.crc32(values.encode())
    return fingerprint


def serialize_finetune_settings(settings: FinetuneSettings) -> dict[str, Any]:
    """Return, as plain data, the `settings` that affect what is learned. Agent objects and data frames are omitted."""
    values = _get_setting_values(settings)
    values["speaker"] = settings.speaker or "s0"
    values["listener"] = settings.listener or "l0"
    values |= {name: str(value) for name, value in values.items() if isinstance(value, Path)}
    if callable(settings.reward_function):
        values["reward_function"] = getattr(settings.reward_function, "__qualname__", "a function")
    plain_values = {name: value for name, value in values.items() if isinstance(value, str | int | float)}
    partner_names = [partner for partner in settings.partners or [] if isinstance(partner, str)]
    return plain_values | {"partners": partner_names}


def compute_plan_fingerprint(plan: EvaluationPlan) -> dict[str, Any]:
    """Return the observable values that determine the episodes of `plan`. It is the fingerprint of (cross)play."""
    rounds_checksum = _compute_rounds_checksum(plan.game, plan.recorded_rounds or plan.example_rounds)
    agent_entries: dict[str, Any] = {}
    for role, agents in (("speaker", plan.speakers), ("listener", plan.listeners), ("judge", plan.judges)):
        agent_entries[f"{role}s"] = list(agents)
        for name, agent in agents.items():
            agent_entries |= _compute_agent_fingerprint(name, agent)
    return {
        **plan.game.provenance.build_origin(),
        "seed": plan.seed,
        "episodes": plan.episode_count,
        "decoding": "sample" if plan.should_sample else "best",
        "repetitions": plan.repetition_count,
        "noise": plan.noise_probability or None,
        "people": len(plan.human_estimator.rounds) if plan.human_estimator else None,
        "max_words": plan.game.word_limit,
        "rounds (by checksum)": rounds_checksum,
        **agent_entries,
    }


def compute_fit_fingerprint(plan: EvaluationPlan, parameter_names: Iterable[str]) -> dict[str, Any]:
    """Return the fingerprint of `fit`, which estimates `parameter_names` for the agent and rounds of `plan`."""
    return compute_plan_fingerprint(plan) | {"fit": list(parameter_names)}


def compute_design_fingerprint(plan: EvaluationPlan, has_shared_stimuli: bool) -> dict[str, Any]:
    """Return the fingerprint of a study's scored or practice rounds, which `plan` describes."""
    return compute_plan_fingerprint(plan) | {"stimuli": "same" if has_shared_stimuli else "own"}


def compute_study_fingerprint(
    settings: Any, scored_fingerprint: dict[str, Any], practice_fingerprint: dict[str, Any] | None
) -> dict[str, Any]:
    """Return the fingerprint of `serve`, from its `settings` and the results of `compute_design_fingerprint`."""
    fingerprint = {"seat": settings.seat, "feedback": settings.feedback} | scored_fingerprint
    if practice_fingerprint:  # the checksum also depends on the order of its keys
        fingerprint["practice (by checksum)"] = hashlib.sha256(ascii(practice_fingerprint).encode()).hexdigest()[:12]
    return fingerprint


def _get_setting_values(settings: BaseTaskSettings) -> dict[str, Any]:
    """Return the fields of `settings` that affect a run's output, by name."""
    names = [field.name for field in fields(settings) if field.name not in _FIELDS_OUTSIDE_FINGERPRINT]
    return {name: getattr(settings, name) for name in names}


def _compute_rounds_checksum(game: Game, rounds: Rounds) -> int:
    """Return a CRC-32 of the contexts, targets and recorded columns of `rounds`. Stored runs depend on its layout."""
    context_columns = [game.names(rounds.context), rounds.target.tolist(), rounds.condition.tolist(), rounds.conditions]
    recorded_columns = [
        None if column is None else column.tolist()
        for column in (rounds.said, rounds.choice, rounds.source.get("game"))
    ]
    if rounds.context.prior is not None:
        recorded_columns.append(rounds.context.prior.tolist())
    recorded_columns += [rounds.source[name].tolist() for name in ("repetition", "pairing") if name in rounds.source]
    return zlib.crc32(ascii([context_columns, recorded_columns]).encode())


def _compute_agent_fingerprint(name: str, agent: Agent) -> dict[str, Any]:
    """Return the fingerprint entries for `agent`: its weights' checksum, user classes, and RSA and chat settings."""
    weight_bytes = (tensor.cpu().reshape(-1).view(torch.uint8).numpy() for tensor in agent.state_dict().values())
    adapters = [module for module in agent.modules() if isinstance(module, AgentAdapter)]
    user_objects = [adapter.handle.instance for adapter in adapters if not adapter.has_literal_semantics]
    user_class_names = [
        type(instance).__name__ for instance in user_objects if not isinstance(instance, torch.nn.Module)
    ]
    rsa_settings = [module.settings for module in agent.modules() if isinstance(module, PragmaticAgent)]
    entries: dict[str, Any] = {
        f"weights of {name}": sum(map(zlib.crc32, weight_bytes)),
        f"own classes in {name}": user_class_names,
        f"rsa of {name}": rsa_settings[:1],  # of the outermost wrapper
    }
    # Release 0.2.0 deduplicated the samples of such a proposer, so its runs must not resume with the other formula.
    proposers = [
        module.proposer
        for module in agent.modules()
        if isinstance(module, PragmaticAgent) and module.needs_alternatives
    ]
    if any(is_pretrained_subclass(type(proposer)) and not proposer.deduplicate_alternatives for proposer in proposers):
        entries[f"deduplicate_alternatives of the proposer of {name}"] = False
    if chat_values := [module.fingerprint_values for module in find_prompted_agents(agent)]:
        entries[f"chat of {name}"] = chat_values
    return entries
