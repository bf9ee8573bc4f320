"""The summary of `task=fit`."""

from refgame.experiments.result_types import FitResults, Interval

from .layout import MISSING_CELL, ReportTable, RunSummary, join_names


def summarize_fit(results: FitResults) -> RunSummary:
    """Return the summary of `results`: the fitted parameters, if there are any, and the log-likelihood."""
    if "speaker" in results:
        agent_name = results["speaker"]
        response_noun = "messages"
    else:
        agent_name = results["listener"]
        response_noun = "choices"
    round_count = results["rounds"]
    mean_log_likelihood = results["held_out_log_likelihood"] / round_count
    human_data = f"{round_count:,} {response_noun} of people"

    paragraphs = []
    tables = []
    if results["fitted"]:
        headline = f"{agent_name} is most like {human_data} with {_format_estimates(results)}"
        unidentified_names = [name for name in results["fitted"] if not results["fitted_ci95"][name]]
        if unidentified_names:
            headline += f", but these {response_noun} do not settle {join_names(unidentified_names)}"
        paragraphs.append(f"These values make the {response_noun} as probable as {agent_name} can make them.")
        tables.append(_build_parameter_table(results))
    else:
        headline = f"{agent_name} gives {human_data} a log-likelihood of {mean_log_likelihood:.4f} a round"
    paragraphs.append(
        f"On rounds that were not used to fit anything, the log-likelihood is {mean_log_likelihood:.4f} a round. "
        "Nearer 0 is better. To compare agents, use this figure on the same rounds."
    )
    tables.append(_build_log_likelihood_table(results))
    return RunSummary(headline, paragraphs, tables)


def _format_estimates(results: FitResults) -> str:
    """Return the fitted parameters as a phrase, such as "alpha = 2.000 [1.500, 2.500] and cost = 0.000"."""
    estimates = []
    for name, value in results["fitted"].items():
        estimate = f"{name} = {value:.3f}"
        if interval := results["fitted_ci95"][name]:
            estimate += f" {_format_interval(interval, '.3f')}"
        estimates.append(estimate)
    return join_names(estimates)


def _build_parameter_table(results: FitResults) -> ReportTable:
    header = ["parameter", "value", f"95% interval, over {results['interval_over']}"]
    rows = [
        [name, f"{value:.3f}", _format_interval(results["fitted_ci95"][name], ".3f")]
        for name, value in results["fitted"].items()
    ]
    return ReportTable("Fitted", header, rows)


def _build_log_likelihood_table(results: FitResults) -> ReportTable:
    def format_row(label: str, log_likelihood: float, interval: Interval | None) -> list[str]:
        mean_log_likelihood = log_likelihood / results["rounds"]
        return [label, f"{log_likelihood:,.2f}", _format_interval(interval, ",.1f"), f"{mean_log_likelihood:.4f}"]

    rows = [
        format_row("fitted to all", results["log_likelihood"], None),
        format_row("held out", results["held_out_log_likelihood"], results["held_out_ci95"]),
    ]
    return ReportTable("Log-likelihood", ["", "in all", "95% interval", "a round"], rows)


def _format_interval(interval: Interval | None, format_spec: str) -> str:
    if not interval:
        return MISSING_CELL
    low, high = interval
    return f"[{low:{format_spec}}, {high:{format_spec}}]"
