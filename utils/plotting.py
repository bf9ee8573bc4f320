"""Matplotlib charts for reports. Matplotlib is imported on first use, because the import takes about 0.3 seconds."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import replace_unprintable_characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PointEstimate = tuple[float, Sequence[float] | None]  # a value and its confidence interval (low, high), if any
_RC_PARAMS: Any = {
    "text.parse_math": False,  # a label may contain "$"
    "svg.fonttype": "none",  # the browser renders the text, since its fonts cover more writing systems
    "svg.hashsalt": "refgame",  # deterministic element ids
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "grid.alpha": 0.3,
}
_MARKERS = "os^Dv<>PX*"


@contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches. Draw and serialize it inside the block, where the style applies."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield Figure((width, height), layout="constrained")


def serialize_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` encoded in `file_format`, such as `svg` or `png`, without a timestamp."""
    buffer = io.BytesIO()
    metadata = {"Date": None} if file_format == "svg" else None
    figure.savefig(buffer, format=file_format, dpi=110, metadata=metadata)
    return buffer.getvalue()


def format_label(name: str, width: int = 28) -> str:
    """Return `name` wrapped to about three lines of `width` characters.

    A longer name is truncated at the start, because paths differ mostly at the end.
    """
    label = replace_unprintable_characters(name)
    max_length = 3 * width - 6
    if len(label) > max_length:
        label = f"…{label[1 - max_length :]}"
    return textwrap.fill(label, width)


def plot_point_estimates(
    axes: Axes, series: Mapping[str, Mapping[str, PointEstimate]], value_label: str, in_percent: bool = True
) -> None:
    """Draw a dot plot with horizontal confidence intervals.

    Args:
        axes: the axes to draw on.
        series: series name -> row name -> estimate. A series may omit rows.
        value_label: the label of the x axis.
        in_percent: whether to multiply the values by 100.
    """
    row_names = list(dict.fromkeys(row_name for estimates in series.values() for row_name in estimates))
    scale = 100 if in_percent else 1
    for series_index, (series_name, estimates) in enumerate(series.items()):
        y_offset = 0.6 * ((series_index + 0.5) / len(series) - 0.5)  # separates the series within a row
        y_positions = np.array([row_names.index(row_name) for row_name in estimates]) + y_offset
        values = scale * np.array([value for value, _ in estimates.values()])
        intervals = [interval or [value, value] for value, interval in estimates.values()]
        bounds = scale * np.array(intervals).reshape(-1, 2)  # [row, 2]
        axes.hlines(y_positions, bounds[:, 0], bounds[:, 1], f"C{series_index}")
        axes.plot(values, y_positions, _get_series_style(series_index), label=_format_legend_label(series_name))
    axes.set_yticks(range(len(row_names)), list(map(format_label, row_names)))
    axes.set(xlabel=value_label, ylim=(len(row_names) - 0.5, -0.5))
    axes.grid(axis="x")
    _add_legend(axes)


def plot_curves(
    axes: Axes, curves: Mapping[str, Mapping[Any, float]], value_label: str, in_percent: bool = False
) -> None:
    """Draw a line chart.

    Args:
        axes: the axes to draw on.
        curves: curve name -> step -> value. A step is an integer, or its string as read from JSON.
        value_label: the label of the y axis.
        in_percent: whether to multiply the values by 100.
    """
    scale = 100 if in_percent else 1
    for curve_index, (name, curve) in enumerate(curves.items()):
        points = sorted((int(step), value) for step, value in curve.items())
        steps, values = np.array(points).T
        style = f"{_get_series_style(curve_index)}-"
        axes.plot(steps, values * scale, style, markersize=3, label=_format_legend_label(name, 36))
    axes.set_ylabel(format_label(value_label, 22))
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=6)  # type: ignore[call-arg]
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid()
    _add_legend(axes)


def compute_heatmap_size(success_rates: Mapping[str, Mapping[str, float]]) -> tuple[float, float]:
    """Return the figure's width and height in inches for `plot_success_heatmap` of `success_rates`."""
    listener_count = len(next(iter(success_rates.values())))
    return 3.5 + 1.4 * listener_count, 1.6 + 0.6 * len(success_rates)


def plot_success_heatmap(axes: Axes, success_rates: Mapping[str, Mapping[str, float]]) -> None:
    """Draw `success_rates` (speaker -> listener -> rate from 0 to 1) on `axes` as an annotated heatmap."""
    values = np.array([list(row.values()) for row in success_rates.values()])  # [speaker, listener]
    axes.pcolormesh(values, cmap="Blues", vmin=0, vmax=1, edgecolor="white")
    listener_names = next(iter(success_rates.values()))
    axes.set_xticks(np.arange(values.shape[1]) + 0.5, [format_label(name, 14) for name in listener_names])
    axes.set_yticks(np.arange(len(values)) + 0.5, list(map(format_label, success_rates)))
    axes.set(xlabel="listener", ylabel="speaker", ylim=(len(values), 0))
    for (row, column), value in np.ndenumerate(values):
        text_color = "white" if value > 0.6 else "black"
        axes.text(column + 0.5, row + 0.5, f"{value:.1%}", ha="center", va="center", color=text_color)


def _get_series_style(series_index: int) -> str:
    """Return the Matplotlib format string for the colour and marker of series `series_index`."""
    return f"C{series_index}{_MARKERS[series_index % len(_MARKERS)]}"


def _format_legend_label(name: str, width: int = 28) -> str:
    """Return `format_label(name, width)` after a space, since a legend omits labels that start with an underscore."""
    return f" {format_label(name, width)}"


def _add_legend(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
