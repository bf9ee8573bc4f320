"""`task=serve`."""

import shlex

from refgame.app.run import TaskRunner
from refgame.app.study.results import compute_study_results
from refgame.app.study.server import create_server_socket, serve_study
from refgame.app.study.service import StudyService
from refgame.experiments.evaluation.samples import sample_episodes
from refgame.experiments.reporting.evaluation import summarize_study
from refgame.experiments.run_folder import has_task_output


def run_task(runner: TaskRunner) -> None:
    """Serve the study until it is interrupted, and then report its results.

    A study only appends to its files, so an existing one in `out=` is resumed without `resume=true`.
    """
    settings = runner.settings
    should_resume = has_task_output(runner.command.common_settings.out, "serve")
    with (
        create_server_socket(settings.host, settings.port) as server_socket,
        runner.open_run_directory(resume=should_resume) as run_directory,
    ):
        service = StudyService(runner.game, settings, run_directory)
        serve_study(service, server_socket, shlex.quote(f"out={run_directory.path}"))
        results = compute_study_results(service)
        summary = summarize_study(results)
        if results["episodes"]:
            summary.episode_sample = sample_episodes(run_directory.episodes_path)
        runner.publish_results(run_directory, results, summary)
