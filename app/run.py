"""The steps that all command-line tasks share: loading the game, opening the run directory and reporting results."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from refgame.agents.loading import reject_ambiguous_agent_name
from refgame.experiments import RunFolder
from refgame.experiments.evaluation.explain import add_alternatives
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.evaluation.samples import sample_episodes
from refgame.experiments.evaluation.tensorboard import read_first_episodes
from refgame.experiments.metrics.language import LANGUAGE_SAMPLE_SIZE
from refgame.experiments.registry import load_game_baselines
from refgame.experiments.reporting.layout import RunSummary
from refgame.experiments.reporting.page import write_report
from refgame.experiments.reporting.terminal import print_summary
from refgame.experiments.result_types import SpeakerResults
from refgame.experiments.settings import load_configured_game
from refgame.experiments.task_call import build_stored_settings, format_command
from refgame.games import InputError
from refgame.games.records import Record

from .config import ParsedCommand


class TaskRunner:
    """The argument of every `run_task`: a parsed `command`, its task's `settings` and its loaded `game`."""

    def __init__(self, command: ParsedCommand) -> None:
        self.command = command
        self.settings = command.task_settings
        self.game = load_configured_game(command.common_settings.game, self.settings, command.game_settings)
        for agent_spec in filter(None, self.settings.agent_specs):
            reject_ambiguous_agent_name(agent_spec, self.game)

    @contextmanager
    def open_run_directory(
        self, resolved_settings: dict[str, Any] | None = None, resume: bool = False
    ) -> Iterator[RunFolder]:
        """Open the directory `out=`. If the block fails after saving progress, a note on the error says how to resume.

        Args:
            resolved_settings: values that the task has resolved, to store in `settings.json` beside the command's.
            resume: resume the run even without `resume=true`.
        """
        common_settings = self.command.common_settings
        stored_settings = build_stored_settings(self.game, self.settings, self.command.overrides, resolved_settings)
        with RunFolder(common_settings.out, stored_settings, common_settings.resume or resume) as run_directory:
            try:
                yield run_directory
            except BaseException as error:
                if run_directory.has_progress and not isinstance(error, InputError):
                    out_argument = shlex.quote(f"out={run_directory.path}")
                    error.add_note(f"Progress is saved. To resume, add: resume=true {out_argument}")
                raise

    def add_episode_sample(
        self,
        summary: RunSummary,
        episodes_path: Path,
        results_by_speaker: Mapping[str, SpeakerResults],
        plan: EvaluationPlan | None = None,
    ) -> None:
        """Add a sample of the episodes in `episodes_path`, and the game's language charts, to `summary`.

        `plan`, if there is one, is used to recompute the RSA alternatives of the sampled episodes.
        """
        speaker_count = len(results_by_speaker)
        listener_count = len(plan.listeners) if plan else 1
        pair_count = speaker_count * listener_count
        judges_by_speaker = {name: results["judges"] for name, results in results_by_speaker.items()}
        summary.episode_sample = sample_episodes(episodes_path, judges_by_speaker, pair_count)
        if plan:
            add_alternatives(plan, summary.episode_sample.episodes)

        def load_records() -> dict[str, list[Record]]:
            # The file is ordered by round, then speaker, then listener. One listener's records have all the messages.
            records = read_first_episodes(episodes_path, LANGUAGE_SAMPLE_SIZE * pair_count)[::listener_count]
            return {name: records[index::speaker_count] for index, name in enumerate(results_by_speaker)}

        summary.charts += load_game_baselines(self.game.kit).build_language_charts(self.game, load_records)

    def publish_results(self, run_directory: RunFolder, results: Mapping[str, Any], summary: RunSummary) -> None:
        """Write `report.html` and then `results.json` to `run_directory`, and print `summary`."""
        summary.notes += results.get("notes", [])
        overrides = {key: value for key, value in self.command.overrides.items() if key not in ("out", "resume")}
        write_report(run_directory, self.game, summary, format_command(overrides))
        run_directory.finish(results)
        print_summary(summary, run_directory, self.game)
