"""The summaries of `task=play`, `task=crossplay` and `task=serve`."""

from typing import Literal

from refgame.agents.base import Agent
from refgame.agents.independence import get_base_agent, is_same_model
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.metrics.clusters import MIN_CLUSTER_COUNT
from refgame.experiments.result_types import (
    CrossplayResults,
    OrderCounts,
    PairResults,
    StudyPairResults,
    StudyResults,
    SuccessRate,
)

from . import components, judges, repetitions
from .layout import (
    MISSING_CELL,
    ReportTable,
    RunSummary,
    format_agreement,
    format_number,
    format_paired_difference,
    format_success_rate,
    get_success_with_interval,
    join_names,
)


def summarize_play(results: PairResults, plan: EvaluationPlan) -> RunSummary:
    """Return the summary of `results` for the single pair of `plan`.

    If both agents derive from one model, their success is inflated, so the judges' score comes first.
    """
    [(speaker_name, speaker)] = plan.speakers.items()
    [(listener_name, listener)] = plan.listeners.items()
    dependence = _describe_dependence(speaker, listener)
    colliding_names = [name for name in judges.find_name_collisions(plan) if name in results["judges"]]
    headline, paragraphs = _describe_play_outcome(results, plan, dependence, colliding_names)

    listener_scores: dict[str, SuccessRate] = {listener_name: results}
    judge_scores = {
        judges.format_judge_label(name, colliding_names, "listener"): score
        for name, score in results["judge_scores"].items()
    }
    scores = judge_scores | listener_scores if dependence else listener_scores | judge_scores
    tables = [components.build_success_table("listener", scores)]
    charts = [components.build_success_chart(scores)]
    if "by_repetition" in results:
        if judge_scores:
            paragraphs.append("Judges hear each message alone, without the earlier rounds.")
        paragraphs.append(repetitions.describe_repetition_trend(results))
        tables.append(repetitions.build_repetition_table(results))
        charts.insert(0, repetitions.build_repetition_chart(results, f"{speaker_name} → {listener_name}"))
    tables += components.build_human_estimate_tables({speaker_name: results})
    tables.append(components.build_language_table({speaker_name: results}))
    tables += components.build_pair_usage_tables({speaker_name: {listener_name: results}})

    perplexity = format_number(results["perplexity"], ".3f")
    episodes_per_second = results["episodes_per_second"]
    decimal_count = 0 if episodes_per_second > 10 else 2
    notes = [f"Perplexity {perplexity}; {episodes_per_second:,.{decimal_count}f} episodes a second."]
    return RunSummary(headline, paragraphs, tables, charts, notes)


def _describe_play_outcome(
    results: PairResults, plan: EvaluationPlan, dependence: str | None, colliding_names: list[str]
) -> tuple[str, list[str]]:
    """Return the headline and paragraphs for one pair. `dependence` is the result of `_describe_dependence`."""
    [speaker_name] = plan.speakers
    [listener_name] = plan.listeners
    success_rate = format_success_rate(results, 2)
    rounds_phrase = f"{results.get('rounds', results['episodes']):,} rounds"
    if "by_repetition" in results:
        rounds_phrase += f" of {results['games']:,} games"

    headline = f"{speaker_name} → {listener_name}: the listener picks the target in {success_rate} of {rounds_phrase}"
    paragraphs = [_describe_round(plan, speaker_name)]
    if judge_names := results["judges"]:
        judge_rate = format_success_rate(components.get_lowest_judge_score(results))
        judge_clause = f"{judges.format_judge_clause(judge_names)} {speaker_name} in {judge_rate}"
        explanation = judges.JUDGE_DEFINITION
        if dependence:
            headline = f"{judge_clause} of {rounds_phrase}"
        else:
            explanation += f" {judge_clause} of rounds."
        if len(judge_names) > 1:
            subject = "The figure above" if dependence else "The figure"
            explanation += f" {subject} is the lowest of theirs ({', '.join(judge_names)})."
        paragraphs.append(explanation)
    paragraphs += judges.describe_name_collisions(colliding_names, "listener")
    if dependence:
        paragraphs.append(
            f"Its own partner, {listener_name}, is right in {success_rate} of rounds. That says little about "
            f"how clear the messages are: the two {dependence}, so they tend to agree."
        )
    paragraphs += _describe_unreadable_answers(results)
    return headline, paragraphs


def _describe_round(plan: EvaluationPlan, speaker_name: str) -> str:
    """Return a paragraph that explains a round of `plan`, with the chance level if the context size is constant."""
    rounds = plan.recorded_rounds or plan.example_rounds
    sentence = (
        f"In each round the speaker, {speaker_name}, describes one {plan.game.kit.noun} of several, "
        "and a listener picks one."
    )
    if rounds.sizes is not None:
        return sentence
    context_size = rounds.context.size
    decimal_count = 0 if context_size <= 20 else 1
    return f"{sentence} A guess is right {1 / context_size:.{decimal_count}%} of the time."


def _describe_dependence(speaker: Agent, listener: Agent) -> str | None:
    """Return a verb phrase that says why `speaker` and `listener` tend to agree, or None if they are unrelated."""
    speaker_base = get_base_agent(speaker)
    listener_base = get_base_agent(listener)
    shared_weights_agent = speaker_base.get_shared_weights_agent()
    if is_same_model(speaker_base, listener_base) or (
        shared_weights_agent and is_same_model(shared_weights_agent, listener_base)
    ):
        return "are built from the same model"
    origin = speaker_base.origin
    if origin == listener_base.origin and (origin.get("command") or origin.get("tuning")):
        return "come from the same training"
    return None


def _describe_unreadable_answers(results: PairResults | StudyResults) -> list[str]:
    """Return a paragraph for each role whose chat model gave answers that could not be parsed."""
    substitutes = {"speaker": "empty messages", "listener": "guesses"}
    return [
        f"Some answers of the {role}'s chat model could not be read, and count as {substitutes[role]}. "
        "The notes say how many."
        for role, usage in results.get("chat", {}).items()
        if usage["unreadable_answers"]
    ]


def get_results_by_speaker(crossplay_results: CrossplayResults) -> dict[str, PairResults]:
    """Return each speaker's results with the first listener, for metrics that do not depend on the listener."""
    return {
        speaker_name: next(iter(results_by_listener.values()))
        for speaker_name, results_by_listener in crossplay_results["pairs"].items()
    }


def summarize_crossplay(results: CrossplayResults, plan: EvaluationPlan) -> RunSummary:
    """Return the summary of `results` for every pair of `plan`."""
    pairs = results["pairs"]  # speaker -> listener -> results
    results_by_speaker = get_results_by_speaker(results)
    results_by_pair = {
        f"{speaker_name} → {listener_name}": pair_results
        for speaker_name, results_by_listener in pairs.items()
        for listener_name, pair_results in results_by_listener.items()
    }
    first_pair_results = next(iter(results_by_speaker.values()))
    rounds_phrase = f"{first_pair_results.get('rounds', results['episodes']):,} rounds"

    headline = f"On the same {rounds_phrase}, {_describe_success_range(results_by_pair)}"
    paragraphs = ["Every speaker played with every listener. Agents that are built from one model tend to agree."]
    tables = _build_crossplay_tables(pairs)
    judged_speakers = {name: scores for name, scores in results_by_speaker.items() if scores["judges"]}
    if judged_speakers:
        judge_names = list(dict.fromkeys(name for scores in judged_speakers.values() for name in scores["judges"]))
        tables.append(_build_judge_table(results_by_speaker, judge_names))
        judge_sentence = f"{_describe_judge_scores(judged_speakers, judge_names)} of {rounds_phrase}"
        if len(judged_speakers) > 1:  # the main result is then the comparison of the speakers
            paragraphs.append(f"{headline}.")
            headline = judge_sentence
        else:
            paragraphs.append(f"{judge_sentence}.")
        paragraphs.append(f"{judges.JUDGE_DEFINITION} Each speaker gets the lowest of their scores.")
    paragraphs += judges.describe_name_collisions(judges.find_name_collisions(plan), "listener")

    if "by_repetition" in first_pair_results:
        tables.append(repetitions.build_pair_repetition_table(results_by_pair))
    tables += components.build_human_estimate_tables(results_by_speaker)
    tables.append(components.build_language_table(results_by_speaker))
    tables += components.build_pair_usage_tables(pairs)
    chart = components.build_matrix_chart("How often each listener picks each speaker's target", results["matrix"])
    return RunSummary(headline, paragraphs, tables, [chart])


def _describe_success_range(results_by_pair: dict[str, PairResults]) -> str:
    """Return a clause that names the pairs with the lowest and the highest success rate."""
    rates = {pair_name: results["success"] for pair_name, results in results_by_pair.items()}
    ranked_pairs = sorted(rates, key=rates.__getitem__)
    worst_pair = ranked_pairs[0]
    best_pair = ranked_pairs[-1]
    return f"success runs from {rates[worst_pair]:.1%} ({worst_pair}) to {rates[best_pair]:.1%} ({best_pair})"


def _describe_judge_scores(results_by_speaker: dict[str, PairResults], judge_names: list[str]) -> str:
    """Return a clause that gives each speaker's lowest judge score."""
    phrases = [
        f"{speaker_name} in {format_success_rate(components.get_lowest_judge_score(results))}"
        for speaker_name, results in results_by_speaker.items()
    ]
    return f"{judges.format_judge_clause(judge_names)} {join_names(phrases)}"


def _build_crossplay_tables(pairs: dict[str, dict[str, PairResults]]) -> list[ReportTable]:
    """Return speaker-by-listener tables of success, and of paired differences from the first agent in each role."""
    first_speaker_name = next(iter(pairs))
    listener_names = list(pairs[first_speaker_name])
    header = ["speaker", *listener_names]
    success_rows = [
        [speaker_name, *map(format_success_rate, results_by_listener.values())]
        for speaker_name, results_by_listener in pairs.items()
    ]
    tables = [ReportTable("Success, with 95% intervals", header, success_rows)]

    baseline_names: dict[Literal["against_first_speaker", "against_first_listener"], str] = {
        "against_first_speaker": first_speaker_name,
        "against_first_listener": listener_names[0],
    }
    for key, baseline_name in baseline_names.items():
        rows = []
        for speaker_name, results_by_listener in pairs.items():
            cells = [format_paired_difference(results.get(key)) for results in results_by_listener.values()]
            rows.append([speaker_name, *cells])
        if any(cell != MISSING_CELL for row in rows for cell in row[1:]):
            tables.append(ReportTable(f"Paired lead over {baseline_name}, in points", header, rows))
    return tables


def _build_judge_table(results_by_speaker: dict[str, PairResults], judge_names: list[str]) -> ReportTable:
    rows = [
        [speaker_name, *components.format_judge_scores(results, judge_names)]
        for speaker_name, results in results_by_speaker.items()
    ]
    return ReportTable("Success with the judges", ["speaker", *judge_names], rows)


def summarize_study(results: StudyResults) -> RunSummary:
    """Return the summary of a study's `results`, from `compute_study_results`."""
    results_by_pair = results["pairs"]
    headline = f"{results['finished']:,} of {results['participants']:,} participants finished"
    if not results_by_pair:
        return RunSummary(f"{headline}, and no round was played", [], [])
    paragraphs = [_describe_study_pair(pair_name, score) for pair_name, score in results_by_pair.items()]
    paragraphs += _describe_unreadable_answers(results)
    paragraphs += _describe_speaker_differences(results)

    tables = [components.build_success_table("pair", results_by_pair), _build_response_table(results_by_pair)]
    repeated_pairs = {pair_name: score for pair_name, score in results_by_pair.items() if "by_repetition" in score}
    if repeated_pairs:
        tables.append(repetitions.build_pair_repetition_table(repeated_pairs))
    usage_by_pair = {
        pair_name: usage for pair_name, score in results_by_pair.items() for usage in score.get("chat", {}).values()
    }
    tables += components.build_usage_tables(usage_by_pair)
    tables.append(_build_order_table(results["orders"]))

    estimates = {pair_name: get_success_with_interval(score) for pair_name, score in results_by_pair.items()}
    chart = components.build_dot_chart(
        "How often the target was picked", {"all rounds": estimates}, components.SUCCESS_AXIS_LABEL
    )
    return RunSummary(f"{headline}, and {results['episodes']:,} rounds were played", paragraphs, tables, [chart])


def _describe_study_pair(pair_name: str, score: StudyPairResults) -> str:
    """Return a sentence with the success rate of `pair_name`, which has the form "SPEAKER → LISTENER"."""
    if pair_name == "human → human":
        clause = "People understood the recorded messages"
    elif pair_name.endswith(" → human"):
        clause = f"People understood {pair_name.removesuffix(' → human')}"
    else:
        clause = f"{pair_name.removeprefix('human → ')} understood people"
    sentence = f"{clause} in {format_success_rate(score)} of {score['episodes']:,} rounds."
    if "rater_agreement" in score:
        return f"{sentence} Two people given the same message {format_agreement(score['rater_agreement'])}."
    return sentence


def _describe_speaker_differences(results: StudyResults) -> list[str]:
    """Return a sentence on each speaker's within-participant difference from the first, if there are several."""
    if "against_first_speaker" not in results:
        return []
    differences = results["against_first_speaker"]
    if not differences:
        return [f"Speakers are compared person by person once {MIN_CLUSTER_COUNT} people have each heard two."]
    return [
        f"Over the {difference['participants']:,} people who heard both, the paired lead of {speaker_name} over "
        f"{results['first_speaker']} is {format_paired_difference(difference)}, in percentage points."
        for speaker_name, difference in differences.items()
    ]


def _build_response_table(results_by_pair: dict[str, StudyPairResults]) -> ReportTable:
    """Return a table of each pair's participant count, round count and median response time."""
    rows = []
    for pair_name, score in results_by_pair.items():
        median_cell = format_number(score["median_milliseconds"], ",.0f")
        rows.append([pair_name, f"{score['participants']:,}", f"{score['episodes']:,}", median_cell])
    note = "The median leaves out rounds that were shown more than once."
    return ReportTable("Answers", ["pair", "people", "rounds", "median ms"], rows, note)


def _build_order_table(order_counts: list[OrderCounts]) -> ReportTable:
    """Return a table of the finished and unfinished participants in each counterbalancing order."""
    rows = []
    for counts in order_counts:
        unfinished_count = counts["playing"] + counts["dropped out"]
        rows.append([counts["seat"], str(counts["order"]), str(counts["finished"]), str(unfinished_count)])
    return ReportTable("People in each order", ["seat", "order", "finished", "did not finish"], rows)
