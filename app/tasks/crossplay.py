"""`task=crossplay`."""

from refgame.app.run import TaskRunner
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.evaluation.play import get_plan_settings, run_crossplay
from refgame.experiments.reporting.evaluation import get_results_by_speaker, summarize_crossplay


def run_task(runner: TaskRunner) -> None:
    """Evaluate every speaker with every listener on the same rounds, and report the results."""
    plan = EvaluationPlan.from_settings(runner.game, runner.settings)
    with runner.open_run_directory(get_plan_settings(plan)) as run_directory:
        results = run_crossplay(plan, runner.settings, run_directory)
        summary = summarize_crossplay(results, plan)
        runner.add_episode_sample(summary, run_directory.episodes_path, get_results_by_speaker(results), plan)
        runner.publish_results(run_directory, results, summary)
