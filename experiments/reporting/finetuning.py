"""The summary of `task=finetune`."""

from dataclasses import dataclass
from typing import Literal

from refgame.experiments.result_types import FinetuningResults, StageResults
from refgame.experiments.rl.settings import FinetuneSettings
from refgame.experiments.run_folder import MetricCurves

from . import components, judges
from .layout import ReportChart, ReportTable, RunSummary, format_percent, format_success_rate, join_names


@dataclass(frozen=True)
class _AgentLabels:
    """The display names of the agents in a fine-tuning run."""

    learners: list[str]
    partners: list[str]  # the frozen listeners that reward a speaker
    scoring_partner: str  # the agent with which `success` is measured
    judge_labels: dict[str, str]  # by judge name
    colliding_names: list[str]  # names of both a partner and a judge

    @classmethod
    def from_results(cls, results: FinetuningResults, settings: FinetuneSettings) -> _AgentLabels:
        """Return the labels for the run with these `results` and `settings`."""
        initial_names = {"speaker": str(settings.speaker or "s0"), "listener": str(settings.listener or "l0")}
        partners = results["partners"]
        if settings.learn == "both":
            scoring_partner = "each other"
        elif settings.learn == "speaker":
            scoring_partner = partners[0]
        else:
            scoring_partner = initial_names["speaker"]
        judge_names = results["judges"]
        colliding_names = [name for name in judge_names if name in partners]
        return cls(
            learners=[f"{role} {initial_names[role]}" for role in settings.learner_roles],
            partners=partners,
            scoring_partner=scoring_partner,
            judge_labels={name: judges.format_judge_label(name, colliding_names, "partner") for name in judge_names},
            colliding_names=colliding_names,
        )


def summarize_finetuning(
    results: FinetuningResults, curves: MetricCurves, settings: FinetuneSettings, candidate_noun: str
) -> RunSummary:
    """Return the summary of a run's `results` and learning `curves`. `candidate_noun` is the game's `Kit.noun`."""
    labels = _AgentLabels.from_results(results, settings)
    headline, paragraphs = _describe_outcome(results, settings, labels)
    tables = _build_tables(results, labels)
    charts = _build_charts(results, curves, settings, labels, candidate_noun)
    notes = []
    if episodes_per_second := results["learning_episodes_per_second"]:
        notes.append(f"It learned from {episodes_per_second:,.0f} episodes a second.")
    return RunSummary(headline, paragraphs, tables, charts, notes, sample_source="the evaluation after the fine-tuning")


def _describe_outcome(
    results: FinetuningResults, settings: FinetuneSettings, labels: _AgentLabels
) -> tuple[str, list[str]]:
    """Return the headline and the paragraphs below it."""
    if settings.pretrained:
        opening_clause = f"The {join_names(labels.learners)} learned"
    else:
        opening_clause = "A speaker and a listener began with no language, and learned"
    reward_source = "the reward_function's rewards" if settings.reward_function else "success"
    all_partners = list(dict.fromkeys([labels.scoring_partner, *labels.partners]))
    paragraphs = [f"{opening_clause} from {reward_source} in playing with {join_names(all_partners)}."]

    initial_results = results["before"]
    final_rate = format_success_rate(results)
    headline = f"Success with {labels.scoring_partner} went from {initial_results['success']:.1%} to {final_rate}"
    common_judge_names = [name for name in results["judges"] if name in initial_results["judges"]]
    if common_judge_names and "speaker" in settings.learner_roles:
        judge_headline, explanation = _describe_judge_change(results, common_judge_names)
        paragraphs.append(f"{headline}. {explanation}")
        headline = judge_headline
    paragraphs += judges.describe_name_collisions(labels.colliding_names, "partner")
    if settings.population > 1:
        paragraphs.append(f"These figures are those of the first of the {settings.population} pairs.")
    if labels.judge_labels and "speaker" not in settings.learner_roles:
        paragraphs.append("The judges score the speaker, which did not learn.")
    paragraphs.append(f"What is stored is as it was after {results['chosen_after']:,} episodes.")
    return headline, paragraphs


def _describe_judge_change(results: FinetuningResults, judge_names: list[str]) -> tuple[str, str]:
    """Return a headline with the lowest score of `judge_names` before and after, and a sentence that justifies it."""
    if len(judge_names) == 1:
        judge_phrase = f"the independent judge {judge_names[0]}"
        explanation = f"The judge {judge_names[0]} gave no reward, so its score is the fairer one."
    else:
        judge_phrase = "independent judges"
        explanation = "The judges gave no reward, so their score is the fairer one."
    initial_success = min(results["before"]["judges"][name] for name in judge_names)
    final_score = min((results["judge_scores"][name] for name in judge_names), key=lambda score: score["success"])
    final_rate = format_success_rate(final_score)
    headline = f"Fine-tuning took the speaker from {initial_success:.1%} to {final_rate} with {judge_phrase}"
    return headline, explanation


def _build_tables(results: FinetuningResults, labels: _AgentLabels) -> list[ReportTable]:
    """Return the tables of success and language metrics before and after, and a population's success matrix."""
    results_by_stage: dict[str, StageResults] = {"before": results["before"], "after": results}
    optional_titles: dict[Literal["human_dev", "held_out_success"], str] = {
        "human_dev": "on people's dev messages",
        "held_out_success": f"{results.get('held_out_objects', 0):,} held out, among all",
    }
    extra_titles = {key: title for key, title in optional_titles.items() if results.get(key) is not None}
    header = ["", f"with {labels.scoring_partner}", *labels.judge_labels.values(), *extra_titles.values()]
    rows = []
    for stage, stage_results in results_by_stage.items():
        judge_cells = components.format_judge_scores(stage_results, list(labels.judge_labels))
        extra_cells = [format_percent(stage_results[key], digits=2) for key in extra_titles]
        rows.append([stage, format_success_rate(stage_results), *judge_cells, *extra_cells])

    tables = [ReportTable("Success, with 95% intervals", header, rows)]
    tables.append(components.build_language_table(results_by_stage))
    if "population" in results:
        title = "The population: each speaker with each listener"
        tables.append(components.build_matrix_table(title, results["population"]))
    return tables


def _build_charts(
    results: FinetuningResults,
    curves: MetricCurves,
    settings: FinetuneSettings,
    labels: _AgentLabels,
    candidate_noun: str,
) -> list[ReportChart]:
    """Return the chart of the learning `curves`, if any has two points.

    A curve has the label of a table's column only if both measure the same agents on the same split.
    """
    curve_split = results["curve_split"]
    scored_split = results["scored_split"]
    split_suffix = "" if curve_split == scored_split else f", on {curve_split} {candidate_noun}s"
    train_suffix = "" if scored_split == "train" else f", on train {candidate_noun}s"
    partner_label = f"with {labels.scoring_partner}"
    pair_label = partner_label if settings.population == 1 else "mean of all pairs"
    success_labels = {
        "success/train": partner_label + train_suffix,
        "success/own": pair_label + split_suffix,
        "success/held_out": f"dev {candidate_noun}s, picked among all",
    }
    for partner_number, partner_name in enumerate(labels.partners, 1):
        if partner_name != labels.scoring_partner:
            success_labels[f"success/partner{partner_number}"] = f"with {partner_name}{split_suffix}"
    if curves.get("success/validator") != curves.get("success/own"):
        success_labels["success/validator"] = f"with the validator{split_suffix}"
    for judge_name, judge_label in labels.judge_labels.items():
        success_labels[f"judges/{judge_name}"] = judge_label + split_suffix

    curve_labels_by_unit = {
        "success (%)": success_labels,
        "words a message": {"language/words": f"the speaker{split_suffix}"},
        "distinct messages": {"language/distinct_messages": f"the speaker{split_suffix}"},
        "drift (ΔE)": {"language/drift": "from people's use"},
        "nats": {"speaker/kl": "distance from its start (KL)", "speaker/entropy": "entropy of its choices"},
    }
    curves_by_unit = {}
    for unit, curve_labels in curve_labels_by_unit.items():
        curves_by_unit[unit] = {label: curves[name] for name, label in curve_labels.items() if name in curves}
    charts = components.build_curve_charts("Learning", curves_by_unit, "episodes played")
    for chart in charts:
        chart.note = f"The curves are measured on other rounds than the headline and the tables. {chart.note}"
    return charts
