"""The statistics of a study, and the progress of each participant."""

import statistics
from collections import Counter, defaultdict
from typing import TypedDict

import numpy as np

from refgame.agents.llm.client import USAGE_KEYS
from refgame.experiments.metrics.agreement import compute_rater_agreement
from refgame.experiments.metrics.clusters import MIN_CLUSTER_COUNT, select_cluster_unit
from refgame.experiments.metrics.intervals import compute_mean_standard_error, compute_paired_difference
from refgame.experiments.metrics.repetitions import compute_record_repetition_curves
from refgame.experiments.metrics.success_counts import SuccessCounts
from refgame.experiments.result_types import (
    OrderCounts,
    PairedDifference,
    ParticipantDifference,
    RaterAgreement,
    StudyPairResults,
    StudyResults,
)
from refgame.games.records import Record

from .service import StudyService


class ParticipantRow(TypedDict):
    """One session's row on the progress page."""

    participant: str  # the participant's id, which may be empty
    game: str  # the session's id in the records
    seat: str  # the participant's role
    order: int  # the counterbalancing order, from 1
    rounds: int  # the number of recorded rounds
    status: str  # "finished", "playing" or "dropped out"
    joined: str  # the time at which the session began


def compute_study_results(service: StudyService) -> StudyResults:
    """Return the contents of `results.json` for the rounds that `service` has recorded so far."""
    with service.session_store.lock:
        records = list(service.session_store.records)
        participants = list_participants(service)
    records_by_pair = defaultdict(list)
    for record in records:
        records_by_pair[f"{record['speaker']} → {record['listener']}"].append(record)

    results_by_pair = {}
    interval_notes = []
    for pair_name, pair_records in sorted(records_by_pair.items()):
        results_by_pair[pair_name], pair_notes = _compute_pair_results(service, pair_records)
        interval_notes += pair_notes
    notes = service.design.notes + list(dict.fromkeys(interval_notes))
    unfinished_participants = [participant for participant in participants if participant["status"] != "finished"]
    unfinished_round_count = sum(participant["rounds"] for participant in unfinished_participants)
    if unfinished_round_count:
        notes.append(f"The figures include the rounds of people who did not finish ({unfinished_round_count:,}).")

    results: StudyResults = {
        "episodes": len(records),
        "participants": len(participants),
        "finished": len(participants) - len(unfinished_participants),
        "pairs": results_by_pair,
        "orders": _count_participants_by_order(service),
        "notes": notes,
    }
    _add_chat_usage(service, results, records)
    _add_speaker_differences(service, results, records_by_pair)
    return results


def list_participants(service: StudyService) -> list[ParticipantRow]:
    """Return a row for each session of `service`, oldest first, with its ids, order, round count and status."""
    session_store = service.session_store
    with session_store.lock:
        return [
            {
                "participant": session.participant,
                "game": session.game,
                "seat": session.seat,
                "order": session.order,
                "rounds": len(session.study_records),
                "status": session_store.get_status(session),
                "joined": session.about["joined"],
            }
            for session in session_store.sessions_by_token.values()
        ]


def compare_within_participants(paired_outcomes: list[tuple[list[bool], list[bool]]]) -> PairedDifference:
    """Return the mean difference between each participant's two success rates, with its interval and p-value.

    `paired_outcomes` has each participant's outcomes with two speakers. All participants have equal weight.
    """
    differences = np.array([np.mean(first) - np.mean(second) for first, second in paired_outcomes])
    standard_error = compute_mean_standard_error(differences, np.ones(len(paired_outcomes)))
    discordant_rate = float(np.abs(differences).mean())
    round_count = sum(min(len(first), len(second)) for first, second in paired_outcomes)
    return compute_paired_difference(float(differences.mean()), standard_error, discordant_rate, round_count)


def _compute_pair_results(service: StudyService, records: list[Record]) -> tuple[StudyPairResults, list[str]]:
    """Return the results for the `records` of one speaker-listener pair, and notes on their intervals."""
    conditions, condition_indices = np.unique([record["condition"] for record in records], return_inverse=True)
    is_success = np.array([[record["choice"] == record["target"]] for record in records])  # [round, 1]
    participant_ids, participant_indices = np.unique(
        [record["participant"] or record["game"] for record in records], return_inverse=True
    )
    cluster_unit, notes = select_cluster_unit({"participants": len(participant_ids)})
    cluster_indices = None if cluster_unit == "rounds" else participant_indices[:, None]  # [round, 1]
    success_counts = SuccessCounts.from_outcomes(
        is_success, condition_indices, tuple(conditions.tolist()), cluster_indices
    )
    # The response time of a round that was presented more than once includes the interruption.
    response_milliseconds = [record["milliseconds"] for record in records if record.get("showings", 1) == 1]
    results: StudyPairResults = {
        **success_counts.compute_success_rate(0),
        "interval_over": cluster_unit,
        "episodes": len(records),
        "participants": len(participant_ids),
        "median_milliseconds": statistics.median(response_milliseconds) if response_milliseconds else None,
    }
    if service.design.is_repeated:
        results |= compute_record_repetition_curves(service.game, records)
    elif rater_agreement := _compute_listener_agreement(records):
        results["rater_agreement"] = rater_agreement
    return results, notes + success_counts.describe_sparse_conditions(cluster_unit)


def _compute_listener_agreement(records: list[Record]) -> RaterAgreement | None:
    """Return the agreement of the human listeners of `records`, or None if no two received the same stimulus."""
    choices_by_stimulus: dict[tuple, dict[str, str]] = defaultdict(dict)  # -> rater -> the chosen candidate's name
    for record in records:
        if record["listener"] == "human":
            names = record["context"]
            stimulus = (len(names), record["round"], record["message"], names[record["target"]], *sorted(names))
            rater = record["participant"] or record["game"]
            choices_by_stimulus[stimulus].setdefault(rater, names[record["choice"]])
    context_sizes = [stimulus[0] for stimulus in choices_by_stimulus]
    return compute_rater_agreement([list(choices.values()) for choices in choices_by_stimulus.values()], context_sizes)


def _count_participants_by_order(service: StudyService) -> list[OrderCounts]:
    """Return a row for each role and counterbalancing order, with its number of participants in each status."""
    counts = Counter((row["seat"], row["order"], row["status"]) for row in list_participants(service))
    rows: list[OrderCounts] = []
    for role in service.settings.participant_roles:
        for order in range(1, service.design.count_orders(role) + 1):
            rows.append(
                {
                    "seat": role,
                    "order": order,
                    "finished": counts[role, order, "finished"],
                    "playing": counts[role, order, "playing"],
                    "dropped out": counts[role, order, "dropped out"],
                }
            )
    return rows


def _add_chat_usage(service: StudyService, results: StudyResults, records: list[Record]) -> None:
    """Add `chat` to `results` and to each pair with a chat model, and a note on unreadable answers."""
    with service.session_store.lock:
        usage_by_agent = {key: usage.copy() for key, usage in service.session_store.chat_usage.items()}
    usage_by_role: dict[str, Counter[str]] = defaultdict(Counter)
    for (agent_name, role), usage in usage_by_agent.items():
        usage_by_role[role].update(usage)
        pair_name = f"{agent_name} → human" if role == "speaker" else f"human → {agent_name}"
        if pair_name in results["pairs"]:
            results["pairs"][pair_name]["chat"] = {role: {key: usage[key] for key in USAGE_KEYS}}
    for role, usage in usage_by_role.items():
        results.setdefault("chat", {})[role] = {key: usage[key] for key in USAGE_KEYS}
        if not usage["unreadable_answers"]:
            continue
        round_count = sum(record.get("unreadable_answer", False) for record in records if record[role] != "human")
        substitute = "a guess" if role == "listener" else "an empty message"
        results["notes"].append(
            f"{usage['unreadable_answers']:,} answers of the {role}'s chat model were unreadable. The figures include "
            f"{round_count:,} rounds with {substitute} instead, whose records have unreadable_answer=true."
        )


def _add_speaker_differences(
    service: StudyService, results: StudyResults, records_by_pair: dict[str, list[Record]]
) -> None:
    """Add to `results` each speaker's paired difference from the first, if enough participants listened to both."""
    speaker_names = list(service.design.partners_by_participant_role["listener"])
    if len(speaker_names) < 2:
        return
    baseline_name = speaker_names[0]
    baseline_outcomes = _group_outcomes_by_game(records_by_pair.get(f"{baseline_name} → human", []))
    differences: dict[str, ParticipantDifference] = {}
    for speaker_name in speaker_names[1:]:
        outcomes = _group_outcomes_by_game(records_by_pair.get(f"{speaker_name} → human", []))
        paired_outcomes = [
            (outcomes[game_id], baseline_outcomes[game_id]) for game_id in outcomes if game_id in baseline_outcomes
        ]
        if len(paired_outcomes) >= MIN_CLUSTER_COUNT:
            difference = compare_within_participants(paired_outcomes)
            differences[speaker_name] = {**difference, "participants": len(paired_outcomes)}
    results["first_speaker"] = baseline_name
    results["against_first_speaker"] = differences


def _group_outcomes_by_game(records: list[Record]) -> dict[str, list[bool]]:
    """Return whether each round of `records` was a success, by the participant's game id."""
    outcomes = defaultdict(list)
    for record in records:
        outcomes[record["game"]].append(record["choice"] == record["target"])
    return dict(outcomes)
