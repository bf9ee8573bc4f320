"""The colour game's report sections: the papers' tables, and a chart of the colours that each word is used for."""

import colorsys
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from einops import rearrange

from refgame.agents.serialization import WEIGHTS_DIRECTORY
from refgame.experiments.reporting.components import build_dot_chart
from refgame.experiments.reporting.layout import (
    MISSING_CELL,
    ReportChart,
    ReportTable,
    RunSummary,
    format_number,
    format_paired_difference,
    format_percent,
    format_success_rate,
    get_success_with_interval,
)
from refgame.experiments.result_types import PaperResults
from refgame.games import Game
from refgame.games.colors.space import convert_hsl_to_rgb
from refgame.games.records import Record
from refgame.utils.io import read_json
from refgame.utils.plotting import format_label

from .word_ranges import HUE_BIN_COUNT, SATURATION_BIN_COUNT, decode_range_mask

_CITATIONS = {"Monroe": "Monroe et al. (2017)", "Brickner": "Brickner"}
_MAX_CHART_WORDS = 10
_MAX_CHART_SPEAKERS = 4
_STRIP_MARGIN = 2  # in saturation bins, above and below each word's strip


def summarize_reproduction(results: PaperResults) -> RunSummary:
    """Return the report content for the `results` of `reproduce_color_tables`."""
    tables = []
    charts = []
    for split, metrics_by_listener in results["listeners"].items():
        tables.append(_build_listener_table(split, metrics_by_listener, results["published"]))
        charts.append(_build_listener_chart(split, metrics_by_listener, results["published"]))
        if "best" in metrics_by_listener:
            tables.append(_build_human_comparison_table(split, metrics_by_listener["best"]["against_humans"]))
    tables.append(_build_behavior_table(results["behaviour"]))

    notes = []
    if xkcd := results.get("xkcd"):
        notes.append(
            f"Our model best on {xkcd['names']} XKCD names that it never trained on: {format_success_rate(xkcd)}."
        )
    headline, paragraphs = _format_introduction(results)
    return RunSummary(headline, paragraphs, tables, charts, notes)


def _format_introduction(results: PaperResults) -> tuple[str, list[str]]:
    """Return the headline and the opening paragraphs, which describe the first split."""
    split, metrics_by_listener = next(iter(results["listeners"].items()))
    published_accuracies = [
        f"{paper_results[split]['le'][0]:.2f}% in {_CITATIONS[paper]}"
        for paper, paper_results in results["published"].items()
    ]
    headline = (
        f"Our listener le gets {format_success_rate(metrics_by_listener['le'], 2)} of people's {split} messages right, "
        f"beside {' and '.join(published_accuracies)}"
    )
    task_paragraph = (
        "The papers are Monroe, Hawkins, Goodman & Potts (2017), Colors in Context, and Brickner's replication of it. "
        "Each listener reads what people wrote, and picks a colour. "
        f"Human listeners got {format_success_rate(metrics_by_listener['human'])}."
    )
    if results["recipe"] == "paper":
        recipe_paragraph = "These agents were trained anew by Brickner's recipe."
    else:
        recipe_paragraph = (
            "These are the shipped agents, which are trained our own way; recipe=paper follows Brickner's."
        )
    return headline, [task_paragraph, recipe_paragraph]


def _build_listener_table(split: str, metrics_by_listener: PaperResults, published: PaperResults) -> ReportTable:
    """Return each listener's metrics on `split`, with a column for each paper in `published`."""
    rows = []
    for name, metrics in metrics_by_listener.items():
        rows.append(
            [
                name,
                format_success_rate(metrics, 2),
                format_number(metrics.get("perplexity"), ".3f"),
                " ".join(f"{100 * rate:.1f}" for rate in metrics["by_condition"].values()),
                format_paired_difference(metrics.get("against_l0")),
                *(_format_published_result(paper_results[split].get(name)) for paper_results in published.values()),
            ]
        )
    header = ["listener", "accuracy", "perplexity", "far split close", "lead over l0", *published]
    note = "The papers' figures are accuracy (perplexity). Intervals and tests are clustered by game."
    return ReportTable(f"People's messages, {split}", header, rows, note)


def _format_published_result(result: tuple[float, float | None] | None) -> str:
    if not result:
        return MISSING_CELL
    accuracy, perplexity = result
    return f"{accuracy:.2f} ({format_number(perplexity)})"


def _build_listener_chart(split: str, metrics_by_listener: PaperResults, published: PaperResults) -> ReportChart:
    """Return a chart of each listener's accuracy on `split`, with a series for each paper in `published`."""
    series: dict[str, Any] = {
        "ours": {name: get_success_with_interval(metrics) for name, metrics in metrics_by_listener.items()}
    }
    for paper, paper_results in published.items():
        series[_CITATIONS[paper]] = {
            name: (accuracy / 100, None) for name, (accuracy, _) in paper_results[split].items()
        }
    return build_dot_chart(f"Ours beside the papers', {split}", series, "accuracy on people's messages (%)")


def _build_human_comparison_table(split: str, comparisons: PaperResults) -> ReportTable:
    """Return the accuracy of `best` and of the human listeners on each subset of rounds in `comparisons`."""
    rows = [
        [
            subset_name,
            f"{comparison['rounds']:,}",
            format_percent(comparison["best"], digits=2),
            format_percent(comparison["human"], digits=2),
            format_paired_difference(comparison),
        ]
        for subset_name, comparison in comparisons.items()
    ]
    return ReportTable(f"Our model best against people, {split}", ["rounds", "count", "best", "people", "lead"], rows)


def _build_behavior_table(metrics_by_speaker: PaperResults) -> ReportTable:
    """Return a table with a row for each behaviour metric and a column for each speaker."""
    rows = []
    for metric_name in metrics_by_speaker["human"]:
        scale = 1 if metric_name == "words" else 100
        cells = [
            " / ".join(f"{value * scale:.1f}" for value in metrics[metric_name].values())
            for metrics in metrics_by_speaker.values()
        ]
        rows.append([metric_name, *cells])
    note = "Each cell is far / split / close; all but words are in percent of messages."
    return ReportTable("Speaker behaviour, dev", ["a message", *metrics_by_speaker], rows, note)


def build_color_word_charts(game: Game, episodes_by_speaker: dict[str, list[Record]]) -> list[ReportChart]:
    """Return a chart of the targets of one-word messages in `episodes_by_speaker`, or none if there are no such.

    Each word has a horizontal strip, with hue on the x axis and saturation on the y axis. The first panel shows the
    word's range in human messages, and each other panel shows one speaker's targets.
    """
    speaker_names = list(episodes_by_speaker)[:_MAX_CHART_SPEAKERS]
    targets_by_word = _group_targets_by_word(game, {name: episodes_by_speaker[name] for name in speaker_names})
    human_ranges = read_json(WEIGHTS_DIRECTORY / "colors" / "word_colors.json")["ranges"]

    def get_sort_key(word: str) -> tuple[bool, int]:
        """Sort the words that have a human range first, and then by decreasing frequency."""
        use_count = sum(map(len, targets_by_word[word].values()))
        return word not in human_ranges, -use_count

    words = sorted(targets_by_word, key=get_sort_key)[:_MAX_CHART_WORDS]
    if not words:
        return []

    def draw_figure(figure: Any) -> None:
        human_axes, *speaker_axes = figure.subplots(1, 1 + len(speaker_names), sharex=True, sharey=True)
        human_image = _render_range_strips([human_ranges.get(word) for word in words])
        human_axes.imshow(human_image, extent=(0, 360, len(words), 0))
        for axes, name in zip(speaker_axes, speaker_names, strict=True):
            _plot_targets(axes, [targets_by_word[word][name] for word in words])
        for axes, name in zip([human_axes, *speaker_axes], ["people", *speaker_names], strict=True):
            axes.set(title=format_label(name), xlabel="hue (degrees)", xticks=[0, 120, 240, 360], aspect="auto")
            axes.hlines(range(1, len(words)), 0, 360, "#d8dde3", linewidth=0.6)
        human_axes.set_yticks(np.arange(len(words)) + 0.5, list(map(format_label, words)))

    note = (
        "Each strip runs through the hues, from grey at its foot to vivid at its top. On the left are the "
        "colours that people use the word for. Each dot is a target of which the speaker said just that word."
    )
    return [ReportChart("Which colours each word is used for", draw_figure, (9, 0.9 + 0.45 * len(words)), note)]


def _group_targets_by_word(game: Game, episodes_by_speaker: dict[str, list[Record]]) -> dict[str, dict[str, list[str]]]:
    """Return word -> speaker name -> the hex colours of the targets for which that word was the entire message."""
    targets_by_word: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, episodes in episodes_by_speaker.items():
        for episode in episodes:
            message_key = "sent" if "sent" in episode else "message"  # `sent` is the message before channel noise
            words = game.tokenize(episode[message_key])
            if len(words) == 1:
                targets_by_word[words[0]][name].append(episode["context"][episode["target"]])
    return targets_by_word


def _plot_targets(axes: Any, colors_by_strip: list[list[str]]) -> None:
    """Plot each hex colour of `colors_by_strip` as a dot in its strip, at its hue and saturation."""
    strip_indices = np.array([index for index, colors in enumerate(colors_by_strip) for _ in colors])
    rgb_bytes = [list(bytes.fromhex(color[1:])) for colors in colors_by_strip for color in colors]
    rgb = np.array(rgb_bytes).reshape(-1, 3) / 255
    hls = np.array([colorsys.rgb_to_hls(*color) for color in rgb]).reshape(-1, 3)
    hue, _, saturation = hls.T
    strip_height = SATURATION_BIN_COUNT + 2 * _STRIP_MARGIN
    y_offsets = (0.5 - saturation) * SATURATION_BIN_COUNT / strip_height  # the y axis points down
    axes.scatter(360 * hue, strip_indices + 0.5 + y_offsets, 7, rgb, linewidths=0, rasterized=True)


def _render_range_strips(word_ranges: list[str | None]) -> np.ndarray:
    """Return a `[height, hue, 3]` RGB image with a strip for each of `word_ranges`, white outside the range."""
    hues = (torch.arange(HUE_BIN_COUNT) + 0.5) / HUE_BIN_COUNT
    saturations = (torch.arange(SATURATION_BIN_COUNT) + 0.5) / SATURATION_BIN_COUNT
    cell_rgb = convert_hsl_to_rgb(torch.cartesian_prod(hues, saturations, torch.tensor([0.5]))).numpy()  # [cell, 3]
    strips = []
    for word_range in word_ranges:
        range_mask = decode_range_mask(word_range)[:, None] if word_range else False
        strips.append(np.where(range_mask, cell_rgb, 1))
    images = rearrange(np.stack(strips), "word (hue saturation) rgb -> word saturation hue rgb", hue=HUE_BIN_COUNT)
    images = images[:, ::-1]  # the highest saturation at the top
    padding = [(0, 0), (_STRIP_MARGIN, _STRIP_MARGIN), (0, 0), (0, 0)]
    return np.concatenate(np.pad(images, padding, constant_values=1))
