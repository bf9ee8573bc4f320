"""`fit`: estimates RSA's parameters from human messages or choices, and reports their log-likelihood."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from refgame.agents import RSA, PragmaticSpeaker
from refgame.agents.compatibility import find_incompatibility
from refgame.agents.rsa.settings import flatten_rsa_settings, get_role_rsa_settings
from refgame.agents.rsa.wrapper import PragmaticAgent
from refgame.experiments.evaluation.assignment import AgentAssignment, assign_agents, get_active_rsa_settings
from refgame.experiments.evaluation.chat_budget import print_request_count
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.fingerprints import compute_fit_fingerprint
from refgame.experiments.metrics.clusters import find_response_clusters
from refgame.experiments.result_types import FitResults, Interval
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.task_call import TaskCall
from refgame.games import Game, InputError, Rounds
from refgame.games.records import build_round_columns
from refgame.utils.config import get_setting_specs, reject_unused_setting
from refgame.utils.devices import resolve_device
from refgame.utils.io import write_atomic
from refgame.utils.json_lines import serialize_json_lines

from . import estimate
from .estimate import LogLikelihoodFunction, ParameterValues
from .likelihood import AgentLogLikelihood, compute_lapse_log_likelihoods
from .settings import FitSettings

_BOUNDS = {spec.field_name: (spec.bounds[0], spec.bounds[1]) for spec in get_setting_specs(RSA).values() if spec.bounds}
_INITIAL_VALUES = {"alpha": 1.0, "cost": 0.0, "fluency": 0.1}
# The optimizer starts from the best of these, since the likelihood may have several local maxima.
_ALPHA_GRID = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_FOLD_COUNT = 5


def fit(
    game: Any, speaker: Any = None, listener: Any = None, folder: RunFolder | Path | str | None = None, **settings: Any
) -> FitResults:
    """Fit a `speaker` to human messages or a `listener` to human choices, and return the results as in `results.json`.

    Args:
        game: a game, or anything that `load_game` accepts.
        speaker, listener: the agent to fit, as for `play`. Pass only one of them.
        folder: a path or a `RunFolder`, as for `play`, in which to record each round's log-likelihood.
        settings: those of `task=fit`, such as `rounds`, `fit=["alpha"]` and `rsa`.

    >>> messages = ["circle"] * 15 + ["blue"]
    >>> table = pandas.DataFrame({"target": "blue circle", "distractor1": "blue square", "message": messages})
    >>> table["distractor2"] = "green square"
    >>> round(fit("objects", "s1", rounds=table, fit=["alpha"])["fitted"]["alpha"], 1)
    3.9
    """
    call = TaskCall(game, FitSettings, speaker=speaker, listener=listener, **settings)
    assignment = assign_agents(call.game, call.settings, sample_size=call.settings.episodes)
    fit_agent = partial(fit_assigned_agent, assignment, call.settings)
    return call.run_task(fit_agent, folder, get_assignment_settings(assignment))


def get_assignment_settings(assignment: AgentAssignment) -> dict[str, Any]:
    """Return the RSA settings that the agent of `assignment` has before it is fitted, for `settings.json`."""
    return {"rsa.start": get_active_rsa_settings(assignment.speakers) or get_active_rsa_settings(assignment.listeners)}


def fit_assigned_agent(
    assignment: AgentAssignment, settings: FitSettings, run_folder: RunFolder | None = None
) -> FitResults:
    """Fit the agent that `assignment` has in `settings.model_role`, and return the results of `task=fit`.

    With a `run_folder`, each round's log-likelihood is recorded there, and a finished run is not repeated.
    """
    game = assignment.game
    role = settings.model_role
    assert assignment.rounds
    rounds, selection_notes = _select_human_rounds(assignment.rounds, role)
    [(agent_name, agent)] = (assignment.speakers if role == "speaker" else assignment.listeners).items()
    if role == "listener" and rounds.choice is None:
        raise InputError(f"a listener is fitted to choices: {rounds.gaps.get('choice', 'these rounds have none')}")
    initial_values = {name: _INITIAL_VALUES[name] for name in _select_parameters(agent, agent_name, settings)}

    # The plan is not run. It provides the fingerprint and the chat request count.
    plan = EvaluationPlan(game, assignment.speakers, assignment.listeners, len(rounds), rounds, seed=settings.seed)
    if run_folder and (stored_results := run_folder.begin("fit", compute_fit_fingerprint(plan, initial_values))):
        return stored_results
    print_request_count(plan.count_chat_requests(plan.episode_count))

    log_likelihood_fn, is_possible = _build_log_likelihood(game, agent, agent_name, rounds, initial_values, settings)
    initial_values = _drop_unused_parameters(log_likelihood_fn, initial_values, settings.fit)
    clusters, cluster_unit, cluster_notes = find_response_clusters(game, rounds)
    fitted_values, intervals, estimation_notes = _estimate_parameters(log_likelihood_fn, initial_values, clusters)
    columns = _compute_log_likelihood_columns(log_likelihood_fn, fitted_values, clusters, settings.seed)
    if run_folder:
        write_atomic(run_folder.episodes_path, b"".join(_serialize_records(game, rounds, columns)))

    agent_notes = _build_agent_notes(game, agent, agent_name, rounds, is_possible, settings)
    results = {
        role: agent_name,
        "rounds": len(rounds),
        "fitted": fitted_values,
        "fitted_ci95": intervals,
        **{key: float(log_likelihoods.sum()) for key, log_likelihoods in columns.items()},
        "held_out_ci95": estimate.compute_log_likelihood_interval(columns["held_out_log_likelihood"], clusters),
        "lapses": int((~is_possible).sum()),
        "interval_over": cluster_unit,
        "notes": assignment.notes + selection_notes + estimation_notes + agent_notes + cluster_notes,
    }
    return cast(FitResults, results)  # `role` and the keys of `columns` are not literals


def _select_human_rounds(rounds: Rounds, role: str) -> tuple[Rounds, list[str]]:
    """Return the `rounds` in which a human had `role`, with a note if a model had it in others, as in a study."""
    if "count" in rounds.gaps:
        raise InputError(rounds.gaps["count"])
    participant_roles = rounds.source.get("participants_seat", np.full(len(rounds), role))
    rows = np.flatnonzero(participant_roles == role)
    if not len(rows):
        raise InputError(f"no person was the {role} in this study")
    notes = []
    if len(rows) < len(rounds):
        notes.append(
            f"A person was the {role} in {len(rows):,} of the study's {len(rounds):,} rounds, and only those count."
        )
    return rounds[torch.from_numpy(rows)], notes


def _select_parameters(agent: Any, agent_name: str, settings: FitSettings) -> list[str]:
    """Return the parameters to fit: `settings.fit`, or by default alpha and cost, if `agent` has them unset."""
    has_rsa_parameters = isinstance(agent, PragmaticAgent) and agent.needs_alternatives and agent.has_standard_formula
    available_parameters = ["alpha", "cost"] if has_rsa_parameters else []
    if settings.fit is None:
        provided_rsa, _ = get_role_rsa_settings(flatten_rsa_settings(settings.rsa), settings.model_role)
        return [parameter for parameter in available_parameters if getattr(provided_rsa, parameter) is None]
    if isinstance(agent, PragmaticSpeaker):
        available_parameters.append("fluency")
    for parameter in settings.fit:
        if parameter not in available_parameters:
            raise InputError(f"{agent_name} has no {parameter} to fit; omit fit= to score it unchanged")
    return list(settings.fit)


def _build_log_likelihood(
    game: Game, agent: Any, agent_name: str, rounds: Rounds, initial_values: ParameterValues, settings: FitSettings
) -> tuple[LogLikelihoodFunction, np.ndarray]:
    """Return the log-likelihood function for `rounds`, and a `[round]` mask of the responses that `agent` can give.

    A response with probability 0 is modeled as a lapse, which is a random response. The lapse rate is the fraction of
    such responses in the data.
    """
    device = resolve_device(settings.device)
    agent_log_likelihood = AgentLogLikelihood(game, agent, rounds, initial_values, settings.seed, device)
    is_possible = np.isfinite(agent_log_likelihood(initial_values))
    if not is_possible.any():
        raise InputError(f"{agent_name} gives every recorded response the probability 0, so there is nothing to fit")
    lapse_log_likelihoods = compute_lapse_log_likelihoods(rounds, settings.model_role)
    lapse_rate = 1 - is_possible.mean()
    if not lapse_rate:
        return agent_log_likelihood, is_possible

    def compute_with_lapses(values: ParameterValues) -> np.ndarray:
        agent_terms = agent_log_likelihood(values) + np.log1p(-lapse_rate)
        lapse_terms = lapse_log_likelihoods + np.log(lapse_rate)
        return np.where(is_possible, agent_terms, lapse_terms)

    return compute_with_lapses, is_possible


def _drop_unused_parameters(
    log_likelihood_fn: LogLikelihoodFunction, initial_values: ParameterValues, requested_names: list[str] | None
) -> ParameterValues:
    """Return `initial_values` without the parameters that do not affect the likelihood; raise if one was requested.

    For example, `cost` has no effect if all alternatives have the same length.
    """
    initial_log_likelihoods = log_likelihood_fn(initial_values)
    unused_names = []
    for name, value in initial_values.items():
        perturbed_log_likelihoods = log_likelihood_fn(initial_values | {name: value + 1})
        if np.allclose(perturbed_log_likelihoods, initial_log_likelihoods, rtol=0, atol=1e-9):
            unused_names.append(name)
    if unused_names and requested_names:
        reject_unused_setting(unused_names[0], "on the likelihood of these rounds: remove it from fit=")
    return {name: value for name, value in initial_values.items() if name not in unused_names}


def _estimate_parameters(
    log_likelihood_fn: LogLikelihoodFunction, initial_values: ParameterValues, clusters: np.ndarray
) -> tuple[ParameterValues, dict[str, Interval | None], list[str]]:
    """Return the maximum likelihood values, their 95% intervals, and notes on the parameters without an interval."""
    if not initial_values:
        return {}, {}, []
    if "alpha" in initial_values:
        grid_values = [initial_values | {"alpha": alpha} for alpha in _ALPHA_GRID]
        initial_values = max(grid_values, key=lambda values: log_likelihood_fn(values).sum())
    best_values = estimate.optimize_likelihood(log_likelihood_fn, initial_values, _BOUNDS)
    values_at_bounds = estimate.find_parameters_at_bounds(log_likelihood_fn, best_values, _BOUNDS)
    best_values |= values_at_bounds
    notes = [
        f"The likelihood is highest at the limit {name}={bound:g}, so it has no interval."
        for name, bound in values_at_bounds.items()
    ]

    interior_values = {name: value for name, value in best_values.items() if name not in values_at_bounds}
    intervals = dict.fromkeys(best_values)
    if interior_values:
        intervals |= estimate.compute_parameter_intervals(
            lambda values: log_likelihood_fn(best_values | values), interior_values, clusters, _BOUNDS
        )
    if unidentified_names := [name for name in interior_values if intervals[name] is None]:
        notes.append(f"These rounds do not settle {' and '.join(unidentified_names)}: other values are as likely.")
    return best_values, intervals, notes


def _compute_log_likelihood_columns(
    log_likelihood_fn: LogLikelihoodFunction, fitted_values: ParameterValues, clusters: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Return the `[round]` columns `log_likelihood` and `held_out_log_likelihood`.

    The second is cross-validated over `clusters`. It equals the first if nothing was fitted or there is one cluster.
    """
    log_likelihoods = log_likelihood_fn(fitted_values)
    held_out_log_likelihoods = log_likelihoods
    if fitted_values and clusters.max():
        shuffled_clusters = np.random.default_rng(seed).permutation(clusters.max() + 1)[clusters]
        held_out_log_likelihoods = estimate.compute_held_out_log_likelihoods(
            log_likelihood_fn, fitted_values, _BOUNDS, shuffled_clusters % _FOLD_COUNT
        )
    return {"log_likelihood": log_likelihoods, "held_out_log_likelihood": held_out_log_likelihoods}


def _build_agent_notes(
    game: Game, agent: Any, agent_name: str, rounds: Rounds, is_possible: np.ndarray, settings: FitSettings
) -> list[str]:
    """Return notes on lapses (False in `is_possible [round]`), on incompatibility, and on fitting the train split."""
    notes = []
    if lapse_count := int((~is_possible).sum()):
        first_index = int(is_possible.argmin())
        first_message = rounds.require_messages()[first_index]
        notes.append(
            f"{agent_name} never gives {lapse_count:,} of the {len(rounds):,} answers, the first in round "
            f"{first_index + 1}, whose message is {first_message!r:.60}. They count as lapses, and do not move the fit."
        )
    if reason := find_incompatibility(agent, game, rounds, rounds.require_messages()):
        notes.append(f"{agent_name} {reason}.")
    if settings.split == "train":
        notes.append("An agent that learned from these rounds is not held out from them.")
    return notes


def _serialize_records(game: Game, rounds: Rounds, extra_columns: dict[str, np.ndarray]) -> Iterator[bytes]:
    """Return one JSON line for each of `rounds`, in order, with the target first and with `extra_columns [round]`."""
    lines_by_row: dict[int, bytes] = {}
    for rows, group_rounds in rounds.even_parts():
        columns = build_round_columns(game, group_rounds) | {"message": group_rounds.require_messages().tolist()}
        if group_rounds.choice is not None:
            columns["choice"] = group_rounds.choice.tolist()
        columns |= {key: values[rows.numpy()].tolist() for key, values in extra_columns.items()}
        lines = serialize_json_lines(columns).splitlines(keepends=True)
        lines_by_row.update(zip(rows.tolist(), lines, strict=True))
    return (lines_by_row[row] for row in sorted(lines_by_row))
