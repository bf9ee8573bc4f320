"""`task=reproduce`."""

from refgame.app.run import TaskRunner
from refgame.experiments.papers.reproduce import reproduce_tables
from refgame.experiments.registry import load_game_baselines


def run_task(runner: TaskRunner) -> None:
    """Reproduce the game's published tables, and report the results beside the published values."""
    with runner.open_run_directory() as run_directory:
        results = reproduce_tables(runner.game, runner.settings, run_directory)
        reproduction = load_game_baselines(runner.game.kit).get_reproduction()
        assert reproduction is not None  # otherwise `reproduce_tables` has raised
        runner.publish_results(run_directory, results, reproduction.summarize_results(results))
