"""Converts an evaluation's totals into the contents of `results.json`."""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from refgame.agents.compatibility import compute_out_of_distribution_mask
from refgame.agents.independence import find_dependent_judges, find_training_judges
from refgame.agents.llm.client import USAGE_KEYS
from refgame.agents.simple import RandomListener
from refgame.experiments.metrics.language import compute_language_metrics
from refgame.experiments.metrics.repetitions import compute_human_repetition_curves
from refgame.experiments.result_types import (
    ChatUsage,
    CrossplayResults,
    HumanCurves,
    HumanEstimate,
    PairMetrics,
    PairResults,
    RepeatedGameResults,
    RepetitionCurve,
    SpeakerResults,
    SuccessRate,
)

from .human_estimate import HUMAN_ESTIMATE_DISCLAIMER
from .plan import EvaluationPlan
from .settings import is_human
from .totals import EvaluationTotals

_MAX_UNKNOWN_FRACTION = 0.1  # a judge is excluded if more of a speaker's messages are entirely out of its vocabulary
_MAX_MEAN_SURPRISAL = 700  # nats; `math.exp` overflows a little above this


def build_play_results(plan: EvaluationPlan, totals: EvaluationTotals) -> PairResults:
    """Return the results of `task=play` from the `totals` of `plan`, which has one speaker and one listener."""
    [results_by_listener] = _build_results_by_pair(plan, totals).values()
    [results] = results_by_listener.values()
    return results | {"notes": plan.notes + results["notes"]}


def build_crossplay_results(plan: EvaluationPlan, totals: EvaluationTotals) -> CrossplayResults:
    """Return the results of `task=crossplay` from the `totals` of `plan`: a success matrix and each pair's results."""
    results_by_pair = _build_results_by_pair(plan, totals)
    _add_paired_differences(plan, totals, results_by_pair)
    all_pair_results = [pair_results for row in results_by_pair.values() for pair_results in row.values()]

    first_results = all_pair_results[0]
    ood_round_count = max(pair_results.get("rounds_outside_corpus", 0) for pair_results in all_pair_results)
    pair_notes = [note for pair_results in all_pair_results for note in pair_results["notes"]]
    matrix = {
        speaker_name: {listener_name: pair_results["success"] for listener_name, pair_results in row.items()}
        for speaker_name, row in results_by_pair.items()
    }
    results: CrossplayResults = {
        "episodes": first_results["episodes"],
        "episodes_per_second": first_results["episodes_per_second"],
        "interval_over": first_results["interval_over"],
        "rounds_outside_corpus": ood_round_count,
        "notes": list(dict.fromkeys(plan.notes + pair_notes)),
        "matrix": matrix,
        "pairs": results_by_pair,
    }
    if not ood_round_count:
        del results["rounds_outside_corpus"]
    return results


def _add_paired_differences(
    plan: EvaluationPlan, totals: EvaluationTotals, results_by_pair: dict[str, dict[str, PairResults]]
) -> None:
    """Add to each entry of `results_by_pair` its success difference from the first speaker and the first listener."""
    is_human_listener = list(map(is_human, plan.listeners.values()))
    for speaker_index, row in enumerate(results_by_pair.values()):
        for listener_index, pair_results in enumerate(row.values()):
            column = plan.get_column_index(speaker_index, listener_index)
            if speaker_index > 0:
                pair_results["against_first_speaker"] = totals.success_counts.compute_success_difference(
                    column, plan.get_column_index(0, listener_index)
                )
            if listener_index > 0:
                has_human_listener = is_human_listener[listener_index] or is_human_listener[0]
                pair_results["against_first_listener"] = totals.success_counts.compute_success_difference(
                    column, plan.get_column_index(speaker_index, 0), has_human_listener
                )


def _build_results_by_pair(plan: EvaluationPlan, totals: EvaluationTotals) -> dict[str, dict[str, PairResults]]:
    """Return the results of every pair, by speaker name and then by listener name."""
    results_by_pair = {}
    for speaker_index, speaker_name in enumerate(plan.speakers):
        speaker_results = _build_speaker_results(plan, totals, speaker_index)
        results_by_pair[speaker_name] = {
            listener_name: _build_pair_results(plan, totals, speaker_index, listener_index, speaker_results)
            for listener_index, listener_name in enumerate(plan.listeners)
        }
    return results_by_pair


def _build_pair_results(
    plan: EvaluationPlan,
    totals: EvaluationTotals,
    speaker_index: int,
    listener_index: int,
    speaker_results: SpeakerResults,
) -> PairResults:
    """Return the results of one pair, which include the `speaker_results` from `_build_speaker_results`."""
    speaker_name, speaker = list(plan.speakers.items())[speaker_index]
    listener_name, listener = list(plan.listeners.items())[listener_index]
    sums = totals.metric_sums
    column = plan.get_column_index(speaker_index, listener_index)

    mean_surprisal = sums.surprisal[speaker_index, listener_index] / plan.round_count
    results: PairMetrics = {
        "episodes": _get_reported_episode_count(plan),
        **totals.success_counts.compute_success_rate(column, is_human(listener)),
        # The surprisal is infinite if the listener ever gave the target probability 0.
        "perplexity": math.exp(mean_surprisal) if mean_surprisal < _MAX_MEAN_SURPRISAL else None,
        **speaker_results,
        "unknown_messages": int(sums.unknown[speaker_index, listener_index]),
        "guessed_rounds": None if sums.guessed is None else int(sums.guessed[speaker_index, listener_index]),
    }
    if plan.schedule.repetition_labels:
        results |= _build_repetition_results(plan, totals, speaker_index, listener_index, is_human(listener))
    if sums.usage is not None:
        results["chat"] = _build_chat_usage(sums.usage[[speaker_index, len(plan.speakers) + listener_index]])
    ood_counts = _count_out_of_distribution_rounds(plan, [(speaker_name, speaker), (listener_name, listener)])
    if ood_counts:
        results["rounds_outside_corpus"] = max(ood_counts.values())

    notes = _build_notes(plan, results, speaker_name, listener_name, ood_counts)
    notes += totals.success_counts.describe_sparse_conditions(plan.cluster_unit_and_notes[0])
    return {**results, "notes": list(dict.fromkeys(notes))}


def _build_speaker_results(plan: EvaluationPlan, totals: EvaluationTotals, speaker_index: int) -> SpeakerResults:
    """Return the results of one speaker that do not depend on the listener."""
    sums = totals.metric_sums
    judge_scores, excluded_judges = _compute_judge_scores(plan, totals, speaker_index)
    language_metrics = compute_language_metrics(plan.game, *totals.get_language_sample(speaker_index))
    if plan.recorded_rounds or plan.repetition_count:
        # This metric assumes the game's target distribution, which these rounds do not follow.
        language_metrics.pop("success_without_words", None)
    results: SpeakerResults = {
        "judges": {name: score["success"] for name, score in judge_scores.items()},
        "judged_success": min((score["success"] for score in judge_scores.values()), default=None),
        "judge_scores": judge_scores,
        "judges_left_out": excluded_judges,
        "words": float(sums.words[speaker_index].sum() / plan.round_count),
        "cut_messages": int(sums.cut[speaker_index]),
        "language": language_metrics,
        "episodes_per_second": _get_reported_episode_count(plan) / totals.elapsed_seconds,
        "interval_over": plan.cluster_unit_and_notes[0],
    }
    if plan.human_estimator:
        speaker = list(plan.speakers.values())[speaker_index]
        results["people"] = plan.human_estimator.evaluate_speaker(speaker, plan.should_sample)
    if sums.leaks is not None:
        results["leaked_messages"] = int(sums.leaks[speaker_index])
    if plan.recorded_rounds and plan.recorded_rounds.left_out:
        results["trials_left_out"] = plan.recorded_rounds.left_out
    return results


def _compute_judge_scores(
    plan: EvaluationPlan, totals: EvaluationTotals, speaker_index: int
) -> tuple[dict[str, SuccessRate], dict[str, str]]:
    """Return the success rate of each judge that is valid for a speaker, and the reason for each excluded judge."""
    speaker_name, speaker = list(plan.speakers.items())[speaker_index]
    training_judges = find_training_judges(plan.judges, speaker, plan.game)
    dependent_judges = find_dependent_judges(plan.judges, [speaker])
    judge_scores = {}
    excluded_judges = dict(plan.excluded_judges)
    for judge_index, name in enumerate(plan.judges, start=len(plan.listeners)):
        unknown_count = int(totals.metric_sums.unknown[speaker_index, judge_index])
        if name in dependent_judges:
            excluded_judges[name] = f"{speaker_name} is built from it"
        elif name in training_judges:
            excluded_judges[name] = f"it rewarded or validated the fine-tuning of {speaker_name}"
        elif unknown_count > _MAX_UNKNOWN_FRACTION * plan.round_count and not plan.has_explicit_judges:
            excluded_judges[name] = f"it knows no word of {unknown_count:,} of {speaker_name}'s messages"
        else:
            column = plan.get_column_index(speaker_index, judge_index)
            judge_scores[name] = totals.success_counts.compute_success_rate(column)
    return judge_scores, excluded_judges


def _get_reported_episode_count(plan: EvaluationPlan) -> int:
    """Return `episodes` of the results. Each recorded round counts as one, even in repeated games."""
    return plan.round_count if plan.recorded_rounds else plan.episode_count


def _build_repetition_results(
    plan: EvaluationPlan, totals: EvaluationTotals, speaker_index: int, listener_index: int, is_human_listener: bool
) -> RepeatedGameResults:
    """Return the results of one pair that are specific to repeated games, such as success by repetition."""
    counts = totals.metric_sums.by_repetition  # [repetition, column]
    assert counts is not None
    round_counts = counts[:, -1]

    def average_by_repetition(sums: np.ndarray) -> RepetitionCurve:
        return dict(zip(plan.schedule.repetition_labels, (sums / round_counts).tolist(), strict=True))

    results: RepeatedGameResults = {
        "games": len(set(plan.recorded_rounds.source["game"])) if plan.recorded_rounds else plan.episode_count,
        "rounds": plan.round_count,
        "by_repetition": average_by_repetition(counts[:, plan.get_column_index(speaker_index, listener_index)]),
        "words_by_repetition": average_by_repetition(totals.metric_sums.words[speaker_index]),
    }
    if plan.schedule.can_eliminate_targets and not is_human_listener:
        column = plan.get_elimination_column_index(speaker_index, listener_index)
        score = totals.success_counts.compute_success_rate(column)
        results["ruling_out"] = {
            "success": score["success"],
            "ci95": score["ci95"],
            "by_repetition": average_by_repetition(counts[:, column]),
        }
    human_curves = (
        compute_human_repetition_curves(plan.game, plan.recorded_rounds)
        if plan.recorded_rounds
        else plan.game.kit.peoples_games
    )
    if human_curves:
        results["peoples_games"] = cast(HumanCurves, {"source": "these games", **human_curves})
    return results


def _build_chat_usage(usage_counts: np.ndarray) -> ChatUsage:
    """Return a pair's `usage_counts [role, usage key]` by role and by `USAGE_KEYS`, without roles that have none."""
    return {
        role: dict(zip(USAGE_KEYS, counts, strict=True))
        for role, counts in zip(("speaker", "listener"), usage_counts.astype(int).tolist(), strict=True)
        if any(counts)
    }


def _count_out_of_distribution_rounds(plan: EvaluationPlan, named_agents: list[tuple[str, Any]]) -> dict[str, int]:
    """Return, by agent name, the nonzero counts of recorded rounds with candidates unlike the agent's training data."""
    if not plan.recorded_rounds:
        return {}
    counts = {
        name: int(compute_out_of_distribution_mask(agent, plan.game, plan.recorded_rounds.context).sum())
        for name, agent in named_agents
    }
    return {name: count for name, count in counts.items() if count}


def _build_notes(
    plan: EvaluationPlan, results: PairMetrics, speaker_name: str, listener_name: str, ood_counts: dict[str, int]
) -> list[str]:
    """Return the caveats for one pair's `results`. `ood_counts` is from `_count_out_of_distribution_rounds`."""
    notes = [
        f"{name} never learned from candidates like those in {count:,} rounds." for name, count in ood_counts.items()
    ]
    notes += _iter_message_notes(plan, results, speaker_name, listener_name)
    notes += _iter_chat_notes(results.get("chat", {}))
    notes += _iter_exclusion_notes(results)
    if human_estimate := results.get("people"):
        notes += _iter_human_estimate_notes(plan, human_estimate, speaker_name)
    notes += plan.cluster_unit_and_notes[1]
    return notes


def _iter_message_notes(
    plan: EvaluationPlan, results: PairMetrics, speaker_name: str, listener_name: str
) -> Iterator[str]:
    """Yield notes on unknown, truncated and leaking messages, on guesses, and on success without any message."""
    round_count = plan.round_count
    if unknown_count := results["unknown_messages"]:
        yield f"{listener_name} learned no word of {unknown_count:,} of {speaker_name}'s {round_count:,} messages."
    guess_count = results["guessed_rounds"]
    if guess_count and not isinstance(plan.listeners[listener_name], RandomListener):
        yield f"{listener_name} rated all candidates equally in {guess_count:,} of {round_count:,} rounds, and guessed."
    if prior_success := results["language"].get("success_without_words"):
        yield f"Some targets are more frequent, so a listener could reach {prior_success:.1%} without hearing a word."
    if truncated_count := results["cut_messages"]:
        word_limit = plan.game.word_limit
        limit = f"to max_words={word_limit}" if word_limit else "at its length limit, such as chat.max_tokens"
        yield f"{truncated_count:,} of {speaker_name}'s messages were cut {limit}."
    if leak_count := results.get("leaked_messages"):
        yield f"{leak_count:,} of {speaker_name}'s messages quote a candidate's code or file name, which is a leak."


def _iter_chat_notes(usage_by_role: ChatUsage) -> Iterator[str]:
    """Yield a note for each role whose chat model returned responses that could not be parsed."""
    for role, usage in usage_by_role.items():
        if unreadable_count := usage["unreadable_answers"]:
            fallback = "a guess" if role == "listener" else "an empty message"
            yield (
                f"{unreadable_count:,} answers of the {role}'s chat model were unreadable (such as empty, refused, or "
                f"cut off by chat.max_tokens or a content filter); each counts as {fallback}."
            )


def _iter_exclusion_notes(results: PairMetrics) -> Iterator[str]:
    """Yield notes on the excluded trials and, grouped by reason, the excluded judges in `results`."""
    if excluded_trial_counts := results.get("trials_left_out"):
        descriptions = [f"{count:,} {reason}" for reason, count in excluded_trial_counts.items()]
        yield f"Trials left out: {'; '.join(descriptions)}."
    excluded_judges = results["judges_left_out"]
    for reason in dict.fromkeys(excluded_judges.values()):
        judge_names = [name for name, judge_reason in excluded_judges.items() if judge_reason == reason]
        yield f"Left out as judge: {', '.join(judge_names)} ({reason})."


def _iter_human_estimate_notes(plan: EvaluationPlan, human_estimate: HumanEstimate, speaker_name: str) -> Iterator[str]:
    """Yield notes on `human_estimate`, the output of `HumanSuccessEstimator.evaluate_speaker`."""
    if not is_human(plan.speakers[speaker_name]):
        yield HUMAN_ESTIMATE_DISCLAIMER
    if plan.human_estimator:
        yield from plan.human_estimator.notes
    if human_estimate["success"] is not None:
        return
    coverage = human_estimate["coverage"]
    if coverage < 1:
        yield f"People say too few of {speaker_name}'s messages ({coverage:.0%}) for an estimate."
    else:
        yield f"These rounds' messages are too like {speaker_name}'s to be people's, so there is no estimate."
