"""`task=finetune`."""

from refgame.app.run import TaskRunner
from refgame.experiments.reporting.finetuning import summarize_finetuning
from refgame.experiments.rl.finetune import run_finetuning


def run_task(runner: TaskRunner) -> None:
    """Fine-tune the agents on communicative success, and report their scores before and after."""
    with runner.open_run_directory() as run_directory:
        results = run_finetuning(runner.game, runner.settings, run_directory)
        summary = summarize_finetuning(results, run_directory.metric_curves, runner.settings, runner.game.kit.noun)
        runner.add_episode_sample(summary, run_directory.episodes_path, {"the speaker afterwards": results})
        runner.publish_results(run_directory, results, summary)
