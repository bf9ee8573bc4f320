"""The grid columns of table 2 of McDowell & Goodman (2019), with this project's listeners, and their report."""

from functools import partial

import numpy as np
import torch

from refgame.agents import load_listener
from refgame.experiments.metrics.success_counts import SuccessCounts
from refgame.experiments.reporting.components import build_dot_chart
from refgame.experiments.reporting.layout import (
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
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import compute_metrics, predict_log_probs
from refgame.games import Game, Rounds, load_corpus
from refgame.games.datasets.corpus import get_game_indices

LISTENER_NAMES = ("l0", "l1", "l2", "best")
# split -> our listener that corresponds -> accuracy. Their l1 is our l2, and their best is also trained through RSA.
PUBLISHED_RESULTS = {
    "dev": {"l0": 0.5714, "l2": 0.5694, "best": 0.6329},
    "test": {"l0": 0.5443, "l2": 0.5455, "best": 0.6200},
}
_CITATION = "McDowell & Goodman (2019)"


def reproduce_grid_table(
    game: Game, run_folder: RunFolder, seed: int, device: torch.device, split: str | None
) -> PaperResults:
    """Return the metrics of the pretrained and the human listeners on `split`, or on dev and test for None."""
    corpus = load_corpus(game)
    listeners = {name: load_listener(name, game).to(device) for name in LISTENER_NAMES}
    metrics_by_split = {}
    for split_name in [split] if split else ["dev", "test"]:
        dataset = MessageDataset.from_rounds(game, corpus[split_name], device, seed)
        log_probs = {}  # listener name -> [round, candidate]
        for name, listener in listeners.items():
            predict = partial(predict_log_probs, listener, dataset, seed)
            log_probs[name] = run_folder.logbook.load_or_compute(f"{split_name}-{name}", predict).cpu()
        metrics_by_split[split_name] = _compute_listener_metrics(log_probs, dataset.target.cpu(), corpus[split_name])
    return {"listeners": metrics_by_split, "published": PUBLISHED_RESULTS}


def _compute_listener_metrics(log_probs: dict[str, torch.Tensor], target: torch.Tensor, rounds: Rounds) -> PaperResults:
    """Return the metrics of each listener in `log_probs`, and of the humans. Intervals are clustered by game.

    `target [round]` indexes the shuffled candidates of `log_probs`, so it differs from `rounds.target`.
    """
    model_outcomes = [listener_log_probs.argmax(-1) == target for listener_log_probs in log_probs.values()]
    outcomes = torch.stack([*model_outcomes, rounds.require_choices() == rounds.target], 1)  # [round, listener]
    clusters = np.asarray(get_game_indices(rounds))[:, None]
    counts = SuccessCounts.from_outcomes(outcomes.numpy(), rounds.condition.numpy(), rounds.conditions, clusters)
    human_column = len(log_probs)
    metrics: PaperResults = {}
    for column, name in enumerate(log_probs):
        metrics[name] = {
            **counts.compute_success_rate(column),
            "perplexity": compute_metrics(log_probs[name], target)["perplexity"],
            "against_l0": counts.compute_success_difference(column, 0) if column else None,
            "against_humans": counts.compute_success_difference(column, human_column),
        }
    metrics["human"] = counts.compute_success_rate(human_column)
    return metrics


def summarize_reproduction(results: PaperResults) -> RunSummary:
    """Return the report content for the `results` of `reproduce_grid_table`. The headline is of the last split."""
    metrics_by_split = results["listeners"]
    published = results["published"]
    *_, (last_split, metrics) = metrics_by_split.items()
    headline = (
        f"Our listener best gets {format_success_rate(metrics['best'])} of people's {last_split} messages right, "
        f"beside {published[last_split]['best']:.1%} in {_CITATION}"
    )
    paragraphs = [
        f"The paper is {_CITATION}, Learning from Omission. Each listener reads what people wrote, and picks a grid. "
        f"Human listeners got {format_success_rate(metrics['human'])}.",
        "These are the shipped agents. Their networks match each word with a cell, which the paper's do not.",
    ]
    tables = [_build_table(split, metrics_by_split[split], published[split]) for split in metrics_by_split]
    charts = [_build_chart(split, metrics_by_split[split], published[split]) for split in metrics_by_split]
    return RunSummary(headline, paragraphs, tables, charts)


def _build_table(split: str, metrics_by_listener: PaperResults, published: dict[str, float]) -> ReportTable:
    """Return each listener's metrics on `split`, with the `published` accuracies."""
    rows = []
    for name, metrics in metrics_by_listener.items():
        rows.append(
            [
                name,
                format_success_rate(metrics),
                format_number(metrics.get("perplexity"), ".3f"),
                " ".join(f"{100 * rate:.1f}" for rate in metrics["by_condition"].values()),
                format_paired_difference(metrics.get("against_l0")),
                format_paired_difference(metrics.get("against_humans")),
                format_percent(published.get(name)),
            ]
        )
    header = ["listener", "accuracy", "perplexity", "far split close", "lead over l0", "over people", "the paper's"]
    return ReportTable(f"People's messages, {split}", header, rows, "Intervals and tests are clustered by game.")


def _build_chart(split: str, metrics_by_listener: PaperResults, published: dict[str, float]) -> ReportChart:
    """Return a chart of each listener's accuracy on `split`, with the `published` accuracies."""
    series: PaperResults = {
        "ours": {name: get_success_with_interval(metrics) for name, metrics in metrics_by_listener.items()},
        _CITATION: {name: (accuracy, None) for name, accuracy in published.items()},
    }
    return build_dot_chart(f"Ours beside the paper's, {split}", series, "accuracy on people's messages (%)")
