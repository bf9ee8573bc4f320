"""The summaries of `task=train` and `task=compare`."""

from collections.abc import Mapping
from typing import Any

from refgame.experiments.papers.comparison import build_judged_success_series
from refgame.experiments.result_types import PaperResults, SeedSummary, TrainingResults
from refgame.experiments.run_folder import MetricCurves
from refgame.experiments.supervised.trainer import SELECTED_EPOCH_METRIC

from . import components
from .layout import MISSING_CELL, ReportTable, RunSummary, format_number, format_percent, join_names

_UNITS_BY_METRIC = {
    "loss": "training loss",
    "accuracy": "accuracy (%)",
    "perplexity": "perplexity",
    "log_likelihood": "log-likelihood (nats)",
}
_TITLES_BY_DECODING = {"best": "Each speaker says its likeliest message", "sample": "Each draws one at random"}


def summarize_training(results: TrainingResults, curves: MetricCurves, saved_roles: list[str]) -> RunSummary:
    """Return the summary of a supervised run's `results` and `curves`. `saved_roles` are those of its saved agents."""
    rows = _flatten_metrics({name: value for name, value in results.items() if name not in ("model", "notes")})
    headline = f"Trained {results['model']}"
    paragraphs = []
    if accuracy := results.get("dev", {}).get("accuracy"):
        headline += f": it finds the target of {accuracy:.1%} of the dev messages, which it never learned from"
        if saved_roles == ["speaker"]:
            paragraphs.append(
                "A speaker is scored as a listener would use it: for which candidate is the message likeliest?"
            )
    elif rows and "dev" in results:
        headline += f": {_describe_dev_score(results['dev'])}"
    elif rows:
        metric_label, formatted_value = rows[0]
        headline += f": {metric_label} {formatted_value}"
    paragraphs += _describe_selected_epochs(curves)
    if saved_roles:
        paragraphs.append(f"To play with it, name this run's folder as the {join_names(saved_roles)}.")

    tables = [ReportTable("Scores", ["measure", "value"], rows)] if rows else []
    charts = components.build_curve_charts("Learning, epoch by epoch", _group_curves_by_unit(curves), "epoch")
    sample_source = "a few rounds that were played after the training"
    return RunSummary(headline, paragraphs, tables, charts, sample_source=sample_source)


def _flatten_metrics(metrics: Mapping[str, Any], label_prefix: str = "") -> list[list[str]]:
    """Return a table row, with a label and a formatted value, for each number in the nested `metrics`."""
    rows = []
    for name, value in metrics.items():
        label = label_prefix + name.replace("_", " ")
        if isinstance(value, dict):
            rows += _flatten_metrics(value, f"{label} ")
        else:
            rows.append([label, f"{value:,.5g}"])
    return rows


def _describe_dev_score(dev_metrics: dict[str, float]) -> str:
    """Return a clause with the first F1 score or success rate in `dev_metrics`, or else with its first metric."""
    preferred_names = [name for name in dev_metrics if name.endswith(("f1", "success"))]
    name = preferred_names[0] if preferred_names else next(iter(dev_metrics))
    return f"{name.replace('_', ' ')} is {dev_metrics[name]:.3f} on dev, which it never learned from"


def _describe_selected_epochs(curves: MetricCurves) -> list[str]:
    """Return a sentence for each trained model in `curves`, with the epoch whose weights were saved."""
    sentences = []
    for curve_name, curve in curves.items():
        if curve_name.endswith(SELECTED_EPOCH_METRIC):
            model_name = curve_name.removesuffix(SELECTED_EPOCH_METRIC).strip("/")
            last_epoch = max(curve)
            opening = f"Of {model_name}, the" if model_name else "The"
            sentences.append(f"{opening} weights kept are those after epoch {curve[last_epoch]:.0f} of {last_epoch}.")
    return sentences


def _group_curves_by_unit(curves: MetricCurves) -> dict[str, MetricCurves]:
    """Return the `curves` to plot, by axis label and then by legend label."""
    curves_by_unit: dict[str, MetricCurves] = {}
    for curve_name, curve in curves.items():
        if curve_name.endswith(SELECTED_EPOCH_METRIC):
            continue
        metric_name = curve_name.rpartition("/")[2]
        if metric_name.endswith(("precision", "recall", "f1")):
            unit = "score (0 to 1)"
        else:
            unit = _UNITS_BY_METRIC.get(metric_name, metric_name.replace("_", " "))
        label = curve_name.replace("/", " ").replace("_", " ")
        curves_by_unit.setdefault(unit, {})[label] = curve
    return curves_by_unit


def summarize_comparison(results: PaperResults) -> RunSummary:
    """Return the summary of `results`. Each of its `arms` is a training method with a `share` of the corpus."""
    arms = results["arms"]
    has_intervals = results["seeds"] > 1
    note = "Means with 95% t intervals over seeds." if has_intervals else "One seed gives no intervals."
    tables = [_build_arm_table(arms, decoding, note) for decoding in _TITLES_BY_DECODING]
    matrix_title = "Invented languages: each speaker with each listener"
    tables.append(components.build_matrix_table(matrix_title, results["invented_languages"]))

    series = build_judged_success_series(arms)
    success_by_label = {label: success for label, (success, _) in series["decoding=best"].items()}
    best_label = max(success_by_label, key=success_by_label.__getitem__)
    best_success = success_by_label[best_label]
    headline = f"Independent judges understand one speaker most often: {best_label}, in {best_success:.1%} of rounds"

    max_data_fraction = max(arm["share"] for arm in arms)
    listed_arms = [arm for arm in arms if arm["share"] in (0, max_data_fraction)]  # 0: trained without a corpus
    scores_phrase = "; ".join(f"{arm['arm']} {arm['best']['judged']['mean']:.1%}" for arm in listed_arms)
    seeds_phrase = f"{results['seeds']} seeds" if has_intervals else "one seed"
    paragraphs = [
        "Supervised speakers imitate people, and fine-tuned ones then learn from success. "
        "A speaker of success alone starts with no language.",
        f"Each kind was trained with {seeds_phrase}. With the most data, the judges understand: {scores_phrase}.",
    ]
    axis_label = components.SUCCESS_AXIS_LABEL if has_intervals else "success (%)"
    chart = components.build_dot_chart("Success with the strictest judge", series, axis_label)
    return RunSummary(headline, paragraphs, tables, [chart])


def _build_arm_table(arms: list[PaperResults], decoding: str, note: str) -> ReportTable:
    """Return a table with a row for each of `arms`: its metrics under `decoding`, averaged over seeds."""
    judge_names = list(arms[0][decoding]["judges"])
    language_keys = ("words", "distinct", "drift")
    header = ["speaker", "data", "judged", "own partner", *judge_names, *language_keys, "misuse", "people"]
    rows = []
    for arm in arms:
        metrics = arm[decoding]
        row = [arm["arm"], f"{arm['share']:.0%}"]
        row += [_format_mean_rate(metrics["judged"]), _format_mean_rate(metrics["partner"])]
        row += [format_percent(estimate["mean"]) for estimate in metrics["judges"].values()]
        row += [format_number(metrics[key]["mean"], ".1f") if metrics[key] else MISSING_CELL for key in language_keys]
        row += [_format_mean_rate(metrics["misuse"]), _format_mean_rate(metrics["people"])]
        rows.append(row)
    return ReportTable(f"{_TITLES_BY_DECODING[decoding]} (decoding={decoding})", header, rows, note)


def _format_mean_rate(estimate: SeedSummary | None) -> str:
    """Format the `mean` of `estimate` as a percentage, with its t interval clipped to [0, 1]."""
    if estimate is None:
        return MISSING_CELL
    interval = estimate["ci95"]
    if interval:
        interval = [min(max(bound, 0), 1) for bound in interval]
    return format_percent(estimate["mean"], interval)
