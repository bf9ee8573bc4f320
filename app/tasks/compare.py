"""`task=compare`."""

from refgame.app.run import TaskRunner
from refgame.experiments.papers.comparison import compare_training_methods
from refgame.experiments.reporting.training import summarize_comparison


def run_task(runner: TaskRunner) -> None:
    """Train speakers with each method and seed, and report the comparison."""
    with runner.open_run_directory() as run_directory:
        results = compare_training_methods(runner.game, runner.settings, run_directory)
        runner.publish_results(run_directory, results, summarize_comparison(results))
