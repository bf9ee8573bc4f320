"""Tables and charts of success and message length by repetition of a repeated game.

In the results, `peoples_games` has the curves of human pairs, and `ruling_out` those of a listener that excludes the
earlier targets of the same repetition.
"""

from collections.abc import Mapping
from typing import Any

from refgame.experiments.result_types import RepeatedGameResults, RepetitionCurve, RepetitionCurves
from refgame.utils import plotting

from .layout import ReportChart, ReportTable, format_number, format_percent, format_success_rate

type _ResultsByLabel = dict[str, Mapping[str, Any] | None]


def build_repetition_table(results: RepeatedGameResults) -> ReportTable:
    """Return a table of one pair's `results` with a row for each repetition, beside human results if there are any."""
    human_results = results.get("peoples_games")
    elimination_results = results.get("ruling_out")
    success_curves = _select_curves(
        {"success": results, "ruling out": elimination_results, "people's success": human_results}, "by_repetition"
    )
    length_curves = _select_curves({"words": results, "people's words": human_results}, "words_by_repetition")
    rows = []
    for repetition in results["by_repetition"]:
        success_cells = [format_percent(curve.get(repetition)) for curve in success_curves.values()]
        length_cells = [format_number(curve.get(repetition)) for curve in length_curves.values()]
        rows.append([repetition, *success_cells, *length_cells])

    notes = []
    if human_results:
        notes.append(f"People: {human_results['source']}.")
    if elimination_results:
        success_rate = format_success_rate(elimination_results)
        notes.append(f"Ruling out the repetition's earlier targets, as people can, gives {success_rate} in all.")
    return ReportTable("By repetition", ["repetition", *success_curves, *length_curves], rows, " ".join(notes))


def build_pair_repetition_table(results_by_pair: Mapping[str, RepetitionCurves]) -> ReportTable:
    """Return a table of success rates with a row for each of `results_by_pair` and a column for each repetition."""
    success_curves = {pair_name: results["by_repetition"] for pair_name, results in results_by_pair.items()}
    repetitions = sorted({repetition for curve in success_curves.values() for repetition in curve}, key=int)
    rows = [
        [pair_name, *(format_percent(curve.get(repetition)) for repetition in repetitions)]
        for pair_name, curve in success_curves.items()
    ]
    return ReportTable("Success by repetition", ["pair", *repetitions], rows)


def describe_repetition_trend(results: RepeatedGameResults) -> str:
    """Return a sentence that compares success and message length in the first and last repetitions of `results`."""
    success_rates = results["by_repetition"]
    word_counts = results["words_by_repetition"]
    repetitions = list(success_rates)
    first = repetitions[0]
    last = repetitions[-1]
    return (
        f"From repetition {first} to {last}, success goes from {success_rates[first]:.1%} to "
        f"{success_rates[last]:.1%}, and a message from {word_counts[first]:.1f} words to {word_counts[last]:.1f}."
    )


def build_repetition_chart(results: RepeatedGameResults, pair_name: str) -> ReportChart:
    """Return a chart of success and message length by repetition, in which `pair_name` labels `results`."""
    results_by_label: _ResultsByLabel = {pair_name: results}
    if human_results := results.get("peoples_games"):
        results_by_label[f"people ({human_results['source']})"] = human_results
    results_by_label["with ruling out"] = results.get("ruling_out")

    def draw_figure(figure: Any) -> None:
        success_axes, length_axes = figure.subplots(2, sharex=True)
        plotting.plot_curves(success_axes, _select_curves(results_by_label, "by_repetition"), "success (%)", True)
        success_axes.set_ylim(0, 102)
        plotting.plot_curves(length_axes, _select_curves(results_by_label, "words_by_repetition"), "words a message")
        length_axes.set_ylim(0, None)
        length_axes.set_xlabel("repetition")

    return ReportChart("In the course of a game", draw_figure, (9, 4.5))


def _select_curves(results_by_label: _ResultsByLabel, key: str) -> dict[str, RepetitionCurve]:
    """Return the curve `key` of each of `results_by_label` that is not None and has it."""
    return {label: results[key] for label, results in results_by_label.items() if results and key in results}
