"""`task=fit`."""

from refgame.app.run import TaskRunner
from refgame.experiments.estimation.fit import fit_assigned_agent, get_assignment_settings
from refgame.experiments.evaluation.assignment import assign_agents
from refgame.experiments.reporting.estimation import summarize_fit


def run_task(runner: TaskRunner) -> None:
    """Fit an agent's RSA parameters to human data, and report the estimates."""
    assignment = assign_agents(runner.game, runner.settings, sample_size=runner.settings.episodes)
    with runner.open_run_directory(get_assignment_settings(assignment)) as run_directory:
        results = fit_assigned_agent(assignment, runner.settings, run_directory)
        runner.publish_results(run_directory, results, summarize_fit(results))
