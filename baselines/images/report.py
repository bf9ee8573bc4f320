"""The report of `task=reproduce game=images`: the tables of Lazaridou et al. (2016)."""

from typing import Any

from refgame.experiments.reporting.components import build_dot_chart
from refgame.experiments.reporting.layout import MISSING_CELL, ReportChart, ReportTable, RunSummary
from refgame.experiments.result_types import PaperResults

from .pilot_report import summarize_pilot

_TITLE_BY_TASK = {"discriminative": "Discriminative attributes of a pair", "attribute": "Attributes of a concept"}


def summarize_reproduction(results: PaperResults) -> RunSummary:
    """Return the report content for the `results` of `reproduce_paper`."""
    if "pilot" in results:
        return summarize_pilot(results)
    tables = [_build_f1_table(results, task) for task in _TITLE_BY_TASK]
    tables.append(_build_success_table(results))
    charts = [_build_f1_chart(results, task) for task in _TITLE_BY_TASK]
    notes = [
        f"Mean ± standard deviation over {results['folds']} splits of the concepts; F1 pools all pairs and attributes.",
        "The paper's figures come from other data: 462 concepts, about 100 ImageNet photos each, and VGG-19 features.",
        "For its pilot study, add regions=FILE and photos=DIRECTORY.",
    ]
    _, _, published_f1 = results["published"]["discriminative"]["dan"]
    headline = (
        f"Our DAN has an F1 of {_format_metric(results, 'discriminative_f1', 'dan')} on {results['split']} concepts, "
        f"beside the paper's {published_f1:.2f}"
    )
    paragraphs = [
        "The paper is Lazaridou, Pham & Baroni (2016). A model sees photos of two concepts that it never learned from, "
        "and must find the attributes that tell them apart.",
        f"Our stronger model, whose name is best, has {_format_metric(results, 'discriminative_f1', 'best')}.",
    ]
    return RunSummary(headline, paragraphs, tables, charts, notes)


def _format_metric(results: PaperResults, metric_name: str, model_name: str) -> str:
    """Return "mean ± standard deviation" over the folds."""
    return f"{results[metric_name][model_name]:.3f} ± {results['spread'][metric_name][model_name]:.3f}"


def _build_f1_table(results: PaperResults, task: str) -> ReportTable:
    """Return each model's precision, recall and F1 on `task`, with the published values."""
    metric_names = [f"{task}_precision", f"{task}_recall", f"{task}_f1", f"per_photo_{task}_f1"]
    rows = []
    for model_name in results[f"{task}_f1"]:
        cells = [_format_metric(results, metric_name, model_name) for metric_name in metric_names]
        published_values = results["published"][task].get(model_name, ())
        published_cell = " ".join(f"{value:.2f}" for value in published_values) or MISSING_CELL
        rows.append([model_name, *cells, published_cell])
    header = ["model", "precision", "recall", "F1", "F1 a photo", "the paper's P R F1"]
    return ReportTable(_TITLE_BY_TASK[task], header, rows)


def _build_f1_chart(results: PaperResults, task: str) -> ReportChart:
    """Return a chart of each model's F1 on `task`, with the published values."""
    means = results[f"{task}_f1"]
    deviations = results["spread"][f"{task}_f1"]
    series: dict[str, Any] = {
        "ours": {name: (f1, [f1 - deviations[name], f1 + deviations[name]]) for name, f1 in means.items()},
        "Lazaridou et al. (2016)": {name: (f1, None) for name, (_, _, f1) in results["published"][task].items()},
    }
    title = f"{_TITLE_BY_TASK[task]}: ours beside the paper's"
    return build_dot_chart(title, series, "F1, ± a standard deviation", "", False)


def _build_success_table(results: PaperResults) -> ReportTable:
    """Return each speaker's success with the listener `visa`, overall and by condition."""
    metric_names = [name for name in results if name.startswith("success")]
    rows = []
    for speaker_name in results["success"]:
        cells = [_format_metric(results, metric_name, speaker_name) for metric_name in metric_names]
        rows.append([speaker_name, *cells])
    header = ["speaker", *(name.removeprefix("success_") for name in metric_names)]
    return ReportTable("Referential success with visa", header, rows)
