"""The report of the pilot study in section 6 of Lazaridou et al. (2016)."""

from refgame.experiments.reporting.components import build_dot_chart
from refgame.experiments.reporting.layout import (
    MISSING_CELL,
    ReportChart,
    ReportTable,
    RunSummary,
    format_agreement,
    format_percent,
    format_success_rate,
)
from refgame.experiments.result_types import PaperResults

from .pilot import MODEL_NAMES, SET_SIZES


def summarize_pilot(results: PaperResults) -> RunSummary:
    """Return the report content for the `results` of `run_pilot`."""
    pilot = results["pilot"]
    published = results["published"]
    dan = pilot["dan"]
    headline = (
        f"DAN's set holds the expression's attribute in {format_percent(dan['recall'], dan['recall_ci95'])} of "
        f"{pilot['pair_count']:,} pairs, beside the paper's {published['dan']['recall']:.0%}"
    )
    paragraphs = [
        "This is the pilot study of Lazaridou, Pham & Baroni (2016). Each pair has a referent, whose expression names "
        "an attribute, and a region of another photo, whose expression does not. A model predicts a set of attributes "
        "that tell the two apart, and recall is how often that set holds the named attribute.",
        f"A larger set has a higher recall. Our DAN's sets have {dan['attribute_count']:.1f} attributes and the "
        f"paper's {published['dan']['attribute_count']}, so compare the models at equal sizes.",
        _describe_study(pilot["study"], published["agreement"]),
    ]
    notes = [
        *results["notes"],
        f"The paper's figures come from other data: {published['pair_count']} pairs from ReferIt, and VGG-19 features.",
        f"Intervals are clustered by attribute, of which the pairs have {pilot['distinct_attributes']}.",
        "To have people rate DAN's messages: game=images task=serve seat=listener speaker=human feedback=false "
        "rounds=RUN/study.csv",
    ]
    return RunSummary(
        headline, paragraphs, [_build_recall_table(pilot, published)], [_build_recall_chart(pilot)], notes
    )


def _describe_study(study: PaperResults, published_agreement: float) -> str:
    """Return a paragraph on the model listeners of `study`, the sample of pairs that people can rate."""
    listeners = study["model_listeners"]
    return (
        f"No people have rated the {study['pair_count']} pairs in study.csv, so these figures are of model listeners. "
        f"Given DAN's message, best picked the referent in {format_success_rate(listeners['best'])}, and dan, which "
        f"shares the speaker's weights, in {format_success_rate(listeners['dan'])}. The two models "
        f"{format_agreement(study['model_agreement'])}. Both see the same features as the speaker, so this says little "
        f"about people. The paper's two people agreed in {published_agreement:.0%}."
    )


def _build_recall_table(pilot: PaperResults, published: PaperResults) -> ReportTable:
    """Return each model's recall, set size and success as a listener, with the `published` values."""
    rows = []
    for name in MODEL_NAMES:
        metrics = pilot[name]
        published_cell = MISSING_CELL
        if name in published:
            published_cell = f"{published[name]['recall']:.0%} with {published[name]['attribute_count']}"
        rows.append(
            [
                name,
                format_percent(metrics["recall"], metrics["recall_ci95"]),
                f"{metrics['attribute_count']:.1f}",
                published_cell,
                *map(format_percent, metrics["recall_at_size"].values()),
                format_percent(metrics["listener_success"], metrics["listener_success_ci95"]),
            ]
        )
    size_titles = [f"top {size}" for size in SET_SIZES]
    header = ["model", "recall", "set size", "the paper's", *size_titles, "as listener"]
    note = "As a listener, a model is given the expression's attribute and must pick the referent. Chance is 50%."
    return ReportTable("Recall of the expression's attribute", header, rows, note)


def _build_recall_chart(pilot: PaperResults) -> ReportChart:
    """Return a chart of each model's recall at each of `SET_SIZES`."""
    series = {
        f"top {size}": {
            name: (pilot[name]["recall_at_size"][size], pilot[name]["recall_at_size_ci95"][size])
            for name in MODEL_NAMES
        }
        for size in map(str, SET_SIZES)
    }
    return build_dot_chart("Recall at equal set sizes", series, "recall (%)")
