"""`task=play`."""

from refgame.app.run import TaskRunner
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.evaluation.play import get_plan_settings, run_play
from refgame.experiments.reporting.evaluation import summarize_play


def run_task(runner: TaskRunner) -> None:
    """Evaluate one speaker with one listener, and report the results."""
    plan = EvaluationPlan.from_settings(runner.game, runner.settings)
    with runner.open_run_directory(get_plan_settings(plan)) as run_directory:
        results = run_play(plan, runner.settings, run_directory)
        summary = summarize_play(results, plan)
        results_by_speaker = dict.fromkeys(plan.speakers, results)
        runner.add_episode_sample(summary, run_directory.episodes_path, results_by_speaker, plan)
        runner.publish_results(run_directory, results, summary)
