"""Tables and charts that the summaries of several tasks share."""

from collections.abc import Collection, Mapping
from typing import Any

from refgame.agents.llm.client import USAGE_KEYS
from refgame.experiments.result_types import PairResults, SpeakerResults, SuccessMatrix, SuccessRate
from refgame.experiments.run_folder import MetricCurves
from refgame.utils import plotting

from .layout import (
    MISSING_CELL,
    ReportChart,
    ReportTable,
    format_number,
    format_percent,
    format_success_rate,
    get_success_with_interval,
)

SUCCESS_AXIS_LABEL = "success (%), with 95% intervals"
_MAX_PLOTTED_CONDITIONS = 6  # with more, the success chart shows only the total
_LANGUAGE_METRIC_TITLES = {
    "entropy_bits": "entropy (bits)",
    "topographic_similarity": "topographic",
    "drift": "drift (ΔE)",
    "posdis": "posdis",
    "bosdis": "bosdis",
    "length_against_frequency": "length ~ frequency",
    "misuse": "misuse",
}


def make_unique_label(label: str, conditions: Collection[str]) -> str:
    """Return the label of the total over `conditions`: `label`, or another if a condition could be mistaken for it.

    >>> make_unique_label("all rounds", ["far"]), make_unique_label("all rounds", ["far", "All"])
    ('all rounds', 'all conditions together')
    """
    normalized_conditions = {" ".join(condition.casefold().split()) for condition in conditions}
    if normalized_conditions.isdisjoint({label, "all", "all rounds"}):
        return label
    label = "all conditions together"
    while label in normalized_conditions:
        label += " (total)"
    return label


def format_judge_scores(results: SpeakerResults, judge_names: list[str]) -> list[str]:
    """Return a table cell for each of `judge_names`, with its success rate in `results` if it has one."""
    scores = results["judge_scores"]
    return [format_success_rate(scores[name]) if name in scores else MISSING_CELL for name in judge_names]


def get_lowest_judge_score(results: SpeakerResults) -> SuccessRate:
    """Return the entry of `results["judge_scores"]` with the lowest success rate."""
    return min(results["judge_scores"].values(), key=lambda score: score["success"])


def build_success_table(label_title: str, scores_by_label: Mapping[str, SuccessRate]) -> ReportTable:
    """Return a table of each score's success rate, overall and by condition. `label_title` heads the first column."""
    conditions = _list_conditions(scores_by_label)
    rows = []
    for label, score in scores_by_label.items():
        row = [label, format_success_rate(score)]
        for condition in conditions:
            row.append(format_percent(score["by_condition"].get(condition), score["ci95_by_condition"].get(condition)))
        rows.append(row)
    header = [label_title, make_unique_label("all", conditions), *conditions]
    return ReportTable("Success, with 95% intervals", header, rows)


def build_success_chart(scores_by_label: Mapping[str, SuccessRate]) -> ReportChart:
    """Return a dot chart of each score's success rate, overall and by condition."""
    conditions = _list_conditions(scores_by_label)
    total_label = make_unique_label("all rounds", conditions)
    series = {total_label: {label: get_success_with_interval(score) for label, score in scores_by_label.items()}}
    if len(conditions) <= _MAX_PLOTTED_CONDITIONS:
        for condition in conditions:
            series[condition] = {
                label: (score["by_condition"][condition], score["ci95_by_condition"][condition])
                for label, score in scores_by_label.items()
                if condition in score["by_condition"]
            }
    return build_dot_chart("How often the target was picked", series, SUCCESS_AXIS_LABEL)


def build_dot_chart(
    title: str,
    series: Mapping[str, Mapping[str, plotting.PointEstimate]],
    axis_label: str,
    note: str = "",
    is_percentage: bool = True,
) -> ReportChart:
    """Return a chart of point estimates with their intervals.

    Args:
        title: the heading above the chart.
        series: series name -> row label -> value and interval.
        axis_label: the label of the value axis.
        note: the text below the chart.
        is_percentage: whether the values are fractions, to plot as percentages.
    """
    row_count = len({label for estimates in series.values() for label in estimates})
    row_height_inches = max(0.45, 0.14 * len(series))
    legend_height_inches = 0.6 + 0.25 * len(series)
    height_inches = max(0.8 + row_count * row_height_inches, legend_height_inches)

    def draw_figure(figure: Any) -> None:
        plotting.plot_point_estimates(figure.subplots(), series, axis_label, is_percentage)

    return ReportChart(title, draw_figure, (9, height_inches), note)


def build_curve_charts(title: str, curves_by_unit: dict[str, MetricCurves], x_label: str) -> list[ReportChart]:
    """Return one chart with a panel for each unit of `curves_by_unit`, or no chart if no curve has two points."""
    panels = {
        unit: curves for unit, curves in curves_by_unit.items() if any(len(curve) > 1 for curve in curves.values())
    }
    if not panels:
        return []
    heights_inches = [max(1.3, 0.4 * len(curves)) for curves in panels.values()]

    def draw_panels(figure: Any) -> None:
        panel_axes = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights_inches)[:, 0]
        for axes, (unit, curves) in zip(panel_axes, panels.items(), strict=True):
            is_percentage = unit.endswith("(%)")
            plotting.plot_curves(axes, curves, unit, is_percentage)
        panel_axes[-1].set_xlabel(x_label)

    figure_size = (9, 0.6 + sum(heights_inches))
    return [ReportChart(title, draw_panels, figure_size, "TensorBoard and curves.csv have every curve.")]


def build_matrix_chart(title: str, success_matrix: SuccessMatrix) -> ReportChart:
    """Return a heatmap of `success_matrix`: speaker -> listener -> success rate."""

    def draw_figure(figure: Any) -> None:
        plotting.plot_success_heatmap(figure.subplots(), success_matrix)

    return ReportChart(title, draw_figure, plotting.compute_heatmap_size(success_matrix))


def build_matrix_table(title: str, success_matrix: SuccessMatrix) -> ReportTable:
    """Return a table of `success_matrix`: speaker -> listener -> success rate, with the same names in both roles."""
    rows = [[speaker_name, *map(format_percent, rates.values())] for speaker_name, rates in success_matrix.items()]
    return ReportTable(title, ["speaker", *success_matrix], rows)


def build_language_table(results_by_speaker: Mapping[str, SpeakerResults]) -> ReportTable:
    """Return a table of each speaker's language metrics. A metric that no speaker has gets no column."""
    metric_titles = {
        key: title
        for key, title in _LANGUAGE_METRIC_TITLES.items()
        if any(key in results["language"] for results in results_by_speaker.values())
    }
    rows = []
    for speaker_name, results in results_by_speaker.items():
        metrics: Mapping[str, Any] = results["language"]
        distinct_cell = f"{metrics['distinct_messages']:,} of {metrics['sample']:,}"
        metric_cells = [format_number(metrics.get(key), ".1%" if key == "misuse" else ".2f") for key in metric_titles]
        rows.append([speaker_name, format_number(results["words"]), distinct_cell, *metric_cells])
    note = ""
    if any(MISSING_CELL in row for row in rows):
        note = "A dash marks a measure that these messages cannot give; some need 3,000."
    header = ["speaker", "words a message", "distinct messages", *metric_titles.values()]
    return ReportTable("Language", header, rows, note)


def build_human_estimate_tables(results_by_speaker: Mapping[str, SpeakerResults]) -> list[ReportTable]:
    """Return the table of estimated success with human listeners (`people=true`), or no table without estimates."""
    rows = []
    for speaker_name, results in results_by_speaker.items():
        if estimate := results.get("people"):
            success_cell = format_percent(estimate["success"], estimate["ci95"])
            rows.append([speaker_name, success_cell, f"{estimate['coverage']:.0%}", f"{estimate['rounds']:,}"])
    if not rows:
        return []
    note = "Coverage is the share of the speaker's messages for which people's clicks give evidence."
    header = ["speaker", "success", "coverage", "rounds"]
    return [ReportTable("Success with people, estimated", header, rows, note)]


def build_pair_usage_tables(pairs: dict[str, dict[str, PairResults]]) -> list[ReportTable]:
    """Return the table of chat usage in `pairs` (speaker -> listener -> results), or no table without chat agents."""
    usage_by_label = {}
    for speaker_name, results_by_listener in pairs.items():
        for listener_name, results in results_by_listener.items():
            usage_by_role = results.get("chat", {})
            for role, agent_name in (("speaker", speaker_name), ("listener", listener_name)):
                if role in usage_by_role:
                    usage_by_label[f"{agent_name} as {role}"] = usage_by_role[role]
    return build_usage_tables(usage_by_label)


def build_usage_tables(usage_by_label: dict[str, dict[str, int]]) -> list[ReportTable]:
    """Return the table of chat usage, or no table if `usage_by_label` is empty."""
    if not usage_by_label:
        return []
    header = ["", *(key.replace("_", " ") for key in USAGE_KEYS)]
    rows = [[label, *(f"{usage.get(key, 0):,}" for key in USAGE_KEYS)] for label, usage in usage_by_label.items()]
    return [ReportTable("Chat models", header, rows)]


def _list_conditions(scores_by_label: Mapping[str, SuccessRate]) -> list[str]:
    """Return the conditions of all scores, or an empty list if there is only one, which would repeat the total."""
    all_conditions = [condition for score in scores_by_label.values() for condition in score["by_condition"]]
    conditions = list(dict.fromkeys(all_conditions))
    return conditions if len(conditions) > 1 else []
