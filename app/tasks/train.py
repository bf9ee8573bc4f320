"""`task=train`."""

import tempfile
from pathlib import Path
from typing import Any

from refgame.agents.serialization import has_saved_agent
from refgame.app.run import TaskRunner
from refgame.experiments import play
from refgame.experiments.evaluation.samples import sample_episodes
from refgame.experiments.reporting.layout import RunSummary
from refgame.experiments.reporting.training import summarize_training
from refgame.experiments.supervised.train import get_trained_agent_name, run_training
from refgame.games import InputError, load_corpus, load_game

_MAX_EXAMPLE_ROUNDS = 24


def run_task(runner: TaskRunner) -> None:
    """Train a model with supervised learning, and report its scores with a few example rounds."""
    with runner.open_run_directory() as run_directory:
        results = run_training(runner.game, runner.settings, run_directory)
        saved_roles = [role for role in ("speaker", "listener") if has_saved_agent(run_directory.path, role)]
        summary = summarize_training(results, run_directory.metric_curves, saved_roles)
        if saved_roles:
            try:
                _add_example_rounds(runner, summary, run_directory.path, saved_roles, "rounds" in results)
            except InputError as error:  # the agent is already saved, so the report must still be written
                summary.notes.append(f"No rounds are shown: {error}.")
        runner.publish_results(run_directory, results, summary)


def _add_example_rounds(
    runner: TaskRunner, summary: RunSummary, agent_directory: Path, saved_roles: list[str], has_corpus: bool
) -> None:
    """Play a few rounds with the agents of `saved_roles` in `agent_directory`, and add them to `summary`.

    The partner of a trained speaker is the L1 built on it. That of a trained listener is the human speaker of the
    dev split if `has_corpus`, and otherwise the S1 built on it.
    """
    command = runner.command
    agent_name = get_trained_agent_name(runner.settings.model, agent_directory)
    trained_agents = dict.fromkeys(saved_roles, agent_name)
    runner.game = load_game(command.common_settings.game, [agent_directory], **command.game_settings)
    play_settings: dict[str, Any] = {
        "speaker": "human" if has_corpus else f"s1@{agent_name}",
        "listener": f"l1@{agent_name}",
        **trained_agents,
        "judges": False,
        "device": "cpu",
    }
    if has_corpus:
        dev_rounds = load_corpus(runner.game, runner.settings.corpus)["dev"]
        stride = len(dev_rounds) // _MAX_EXAMPLE_ROUNDS + 1
        play_settings["rounds"] = dev_rounds[::stride]
    else:
        play_settings["episodes"] = _MAX_EXAMPLE_ROUNDS
    with tempfile.TemporaryDirectory() as temporary_directory:
        play(runner.game, folder=temporary_directory, **play_settings)
        summary.episode_sample = sample_episodes(Path(temporary_directory, "episodes.jsonl"))
