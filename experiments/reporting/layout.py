"""The content of a run's summary, which `terminal.py` and `page.py` render, and formatters for its values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from refgame.experiments.evaluation.samples import EpisodeSample
from refgame.experiments.result_types import Interval, PairedDifference, RateEstimate, RaterAgreement

MISSING_CELL = "–"


@dataclass
class ReportTable:
    """A table of formatted cells, with an optional `note` below it."""

    title: str
    header: list[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


@dataclass
class ReportChart:
    """A chart that is drawn when `report.html` is written, with an optional `note` below it."""

    title: str
    draw_figure: Callable[[Any], None]  # called with an empty Matplotlib figure
    figure_size: tuple[float, float]  # width and height in inches
    note: str = ""


@dataclass
class RunSummary:
    """The content of a report. `headline` states the main result, and `paragraphs` interpret it."""

    headline: str
    paragraphs: list[str]
    tables: list[ReportTable]
    charts: list[ReportChart] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    episode_sample: EpisodeSample = field(default_factory=EpisodeSample)
    sample_source: str = "the whole run"  # completes "The cards come from …"

    def format_headline(self, settings: Mapping[str, Any]) -> str:
        """Return the headline, with the channel noise in the run's `settings` if there is any."""
        noise = settings.get("noise")
        return f"{self.headline}, with noise={noise:g}" if noise else self.headline


def format_percent(value: float | None, interval: Sequence[float] | None = None, digits: int = 1) -> str:
    """Format the fraction `value` as a percentage with `digits` decimals, followed by its `interval` with one.

    >>> format_percent(0.5, [0.4, 0.625]), format_percent(None)
    ('50.0% [40.0, 62.5]', '–')
    """
    if value is None:
        return MISSING_CELL
    text = f"{value:.{digits}%}"
    if interval:
        low, high = interval
        text += f" [{100 * low:.1f}, {100 * high:.1f}]"
    return text


def format_success_rate(score: RateEstimate, digits: int = 1) -> str:
    """Format the `success` of `score` as a percentage with `digits` decimals, followed by its 95% interval."""
    return format_percent(score["success"], score["ci95"], digits)


def get_success_with_interval(score: RateEstimate) -> tuple[float, Interval]:
    """Return the `success` and `ci95` of `score`, as a point estimate for a chart."""
    return score["success"], score["ci95"]


def format_number(value: float | None, format_spec: str = ".2f") -> str:
    """Return `format(value, format_spec)`, or `MISSING_CELL` if `value` is None."""
    return MISSING_CELL if value is None else format(value, format_spec)


def format_paired_difference(comparison: PairedDifference | None) -> str:
    """Format the `difference` and `ci95` of `comparison` in percentage points, followed by its p-value."""
    if comparison is None:
        return MISSING_CELL
    low, high = comparison["ci95"]
    return f"{100 * comparison['difference']:+.2f} [{100 * low:+.2f}, {100 * high:+.2f}] p={comparison['p']:.2g}"


def format_agreement(agreement: RaterAgreement) -> str:
    """Return a verb phrase that states `agreement`, its chance level and its binomial test."""
    return (
        f"chose alike in {format_percent(agreement['agreement'])} of {agreement['round_count']:,} rounds, where "
        f"guessing gives {format_percent(agreement['chance'])} (two-sided binomial test, p={agreement['p']:.2g})"
    )


def join_names(names: Sequence[str]) -> str:
    """Join one or more `names` as in "a, b and c"."""
    *leading_names, last_name = names
    return f"{', '.join(leading_names)} and {last_name}" if leading_names else last_name
