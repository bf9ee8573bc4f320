"""The report of `task=reproduce game=objects`: exact RSA against human data, and findings on emergent languages."""

from refgame.experiments.reporting.components import build_dot_chart
from refgame.experiments.reporting.layout import (
    MISSING_CELL,
    ReportChart,
    ReportTable,
    RunSummary,
    format_number,
)
from refgame.experiments.result_types import PaperResults, SeedSummary
from refgame.utils.plotting import PointEstimate

# key in the results -> (title, note on the published result)
_FINDINGS = {
    "generalisation": (
        "Generalisation to held-out objects",
        "Published: .91 for the original pair and .98 for a modified one (Auersperger & Pecina 2022).",
    ),
    "length_against_frequency": (
        "Length against frequency",
        "Published: frequent objects get longer messages, so the correlation is above 0 (Chaabouni et al. 2019). "
        "A growing cost with an impatient listener turns it below 0 (Rita et al. 2020).",
    ),
    "replacing_listeners": (
        "Replacing the listener",
        "Published: the language is then more topographic, and easier to teach (Li & Bowling 2019).",
    ),
    "replacing_recurrent_listeners": ("Replacing the listener, with GRUs", "Li & Bowling's agents were recurrent too."),
}


def summarize_reproduction(results: PaperResults) -> RunSummary:
    """Return the report content for the `results` of `reproduce_object_tables`."""
    tables = _build_exact_rsa_tables(results)
    tables += [_build_finding_table(results, finding) for finding in _FINDINGS if finding in results]

    regularized_arm = list(results["generalisation"].values())[1]  # "decay and variety"
    held_out_success = regularized_arm["held_out_success"]
    headline = (
        f"Pairs that invent a language name a share of {_format_summary(held_out_success)} of the objects that they "
        "never saw, beside a published 0.98"
    )
    if "pragmods" in results:
        studies = "two studies of exact RSA, by Qing & Franke (2015) and Frank et al. (2016)"
    else:
        studies = "a study of exact RSA, by Qing & Franke (2015)"
    has_intervals = held_out_success and held_out_success["ci95"]
    aggregation = "means over seeds, with 95% t intervals" if has_intervals else "of one seed"
    paragraphs = [
        f"This repeats {studies}, and three findings on invented languages. Each table names its paper. "
        f"Our figures on invented languages are {aggregation}."
    ]
    return RunSummary(headline, paragraphs, tables, _build_charts(results))


def _format_summary(summary: SeedSummary | None) -> str:
    """Return the mean over seeds in `summary`, with the half-width of its 95% interval if it has one."""
    if summary is None:
        return MISSING_CELL
    mean = summary["mean"]
    if not summary["ci95"]:
        return f"{mean:.3f}"
    return f"{mean:.3f} ± {summary['ci95'][1] - mean:.3f}"


def _build_exact_rsa_tables(results: PaperResults) -> list[ReportTable]:
    """Return the table of the fitted alpha, and that of the listeners' correlations if their data was available."""
    alpha_fit = results["qing_franke"]
    row = ["s1", f"{alpha_fit['alpha']:.3f}", "[{:.2f}, {:.2f}]".format(*alpha_fit["ci95"])]
    tables = [ReportTable("Fitted to Qing & Franke's (2015) speakers", ["speaker", "alpha", "95% interval"], [row])]
    if "pragmods" in results:
        rows = [
            [name, format_number(correlations["r"], ".3f"), format_number(correlations["published"])]
            for name, correlations in results["pragmods"].items()
        ]
        note = "With alpha 1. All but l0 use the measured prior."
        tables.append(
            ReportTable("Correlation with Frank et al.'s (2016) listeners", ["listener", "r", "published"], rows, note)
        )
    return tables


def _build_finding_table(results: PaperResults, finding: str) -> ReportTable:
    """Return a table with a row for each arm of `finding` and a column for each metric."""
    title, note = _FINDINGS[finding]
    metrics_by_arm = results[finding]
    first_arm_metrics = next(iter(metrics_by_arm.values()))
    header = ["", *(metric_name.replace("_", " ") for metric_name in first_arm_metrics)]
    rows = [[arm, *map(_format_summary, metrics.values())] for arm, metrics in metrics_by_arm.items()]
    return ReportTable(title, header, rows, note)


def _build_charts(results: PaperResults) -> list[ReportChart]:
    """Return the chart of the listeners' correlations, if their data was available, and a chart for each finding."""
    charts = []
    if correlations_by_listener := results.get("pragmods"):
        charts.append(_build_correlation_chart(correlations_by_listener))
    published_success = {"their original pair": (0.91, None), "their modified pair": (0.98, None)}
    charts += [
        _build_finding_chart(
            results,
            "generalisation",
            "held_out_success",
            "share of held-out objects named",
            published_series={"Auersperger & Pecina (2022)": published_success},
        ),
        _build_finding_chart(
            results, "length_against_frequency", "length_against_frequency", "correlation of length with frequency"
        ),
        _build_finding_chart(results, "replacing_listeners", "topographic_similarity", "topographic similarity"),
    ]
    return charts


def _build_correlation_chart(correlations_by_listener: PaperResults) -> ReportChart:
    series: dict[str, dict[str, PointEstimate]] = {}
    for label, key in (("ours", "r"), ("Frank et al. (2016)", "published")):
        series[label] = {
            name: (correlations[key], None)
            for name, correlations in correlations_by_listener.items()
            if correlations[key] is not None
        }
    return build_dot_chart("Exact RSA as a model of people's choices", series, "correlation (r)", "", False)


def _build_finding_chart(
    results: PaperResults, finding: str, metric_name: str, axis_label: str, published_series: dict | None = None
) -> ReportChart:
    """Return a chart of `metric_name` for each arm of `finding` that has a value, followed by `published_series`."""
    summaries = {arm: metrics[metric_name] for arm, metrics in results[finding].items() if arm != "difference"}
    estimates = {arm: (summary["mean"], summary["ci95"]) for arm, summary in summaries.items() if summary}
    series = {"ours": estimates, **(published_series or {})}
    title, note = _FINDINGS[finding]
    return build_dot_chart(title, series, axis_label, note, False)
