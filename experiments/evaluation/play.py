"""The entry points `play` and `crossplay`."""

from functools import partial
from pathlib import Path
from typing import Any

from refgame.experiments.fingerprints import compute_plan_fingerprint
from refgame.experiments.result_types import CrossplayResults, PairResults
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.settings import RaySettings
from refgame.experiments.task_call import TaskCall

from .assignment import get_active_rsa_settings
from .plan import EvaluationPlan
from .results import build_crossplay_results, build_play_results
from .runner import run_evaluation
from .settings import CrossplaySettings, PlaySettings
from .tensorboard import log_play_results, log_success_matrix


def play(
    game: Any, speaker: Any = None, listener: Any = None, folder: RunFolder | Path | str | None = None, **settings: Any
) -> PairResults:
    """Evaluate one `speaker` with one `listener`, and return the results in the format of `results.json`.

    Args:
        game: a game, or anything that `load_game` accepts.
        speaker, listener: names, run directories, classes or objects.
        folder: where to record the run: the path of a new or empty directory, as for `out=`, or a `RunFolder`, which
            can resume an interrupted run and which the caller finishes.
        settings: those of `task=play`, such as `episodes`, `rounds` (a file, a run directory or a data frame),
            `decoding`, `seed` and `workers`; `rsa`, as `RSA(alpha=2)` or `{"listener.alpha": 2}`; and if `game` is a
            name, its settings.

    >>> play("objects", "s1", "l2", episodes=100)["episodes"]
    100
    """
    call = TaskCall(game, PlaySettings, speaker=speaker, listener=listener, **settings)
    plan = EvaluationPlan.from_settings(call.game, call.settings)
    return call.run_task(partial(run_play, plan, call.settings), folder, get_plan_settings(plan))


def crossplay(
    game: Any,
    speakers: Any = None,
    listeners: Any = None,
    folder: RunFolder | Path | str | None = None,
    **settings: Any,
) -> CrossplayResults:
    """Evaluate every speaker with every listener on the same rounds, and return the results as in `results.json`.

    Each speaker's messages are generated once. The results include paired differences: each speaker against the first
    speaker with the same listener, and each listener against the first listener with the same speaker.

    Args:
        game, folder, settings: as for `play`.
        speakers, listeners: lists of agents, or dictionaries by name.

    >>> list(crossplay("objects", ["s0", "s1"], ["l0", "l2"], episodes=20)["matrix"]["s1"])
    ['l0', 'l2']
    """
    call = TaskCall(game, CrossplaySettings, speakers=speakers, listeners=listeners, **settings)
    plan = EvaluationPlan.from_settings(call.game, call.settings)
    return call.run_task(partial(run_crossplay, plan, call.settings), folder, get_plan_settings(plan))


def get_plan_settings(plan: EvaluationPlan) -> dict[str, Any]:
    """Return the agents, RSA settings, episode count and context size of `plan`, for `settings.json`."""
    return {
        "speakers": list(plan.speakers),
        "listeners": list(plan.listeners),
        "rsa.speaker": get_active_rsa_settings(plan.speakers),
        "rsa.listener": get_active_rsa_settings(plan.listeners),
        "episodes": plan.episode_count,
        "context_size": plan.example_rounds.context.size,
    }


def run_play(plan: EvaluationPlan, settings: RaySettings, run_folder: RunFolder | None = None) -> PairResults:
    """Run `plan`, which has one pair, and return its results. A finished run in `run_folder` is not repeated."""
    if run_folder and (stored_results := run_folder.begin("play", compute_plan_fingerprint(plan))):
        return stored_results
    results = build_play_results(plan, run_evaluation(plan, settings, run_folder))
    if run_folder:
        log_play_results(run_folder, plan.game, results)
    return results


def run_crossplay(plan: EvaluationPlan, settings: RaySettings, run_folder: RunFolder | None = None) -> CrossplayResults:
    """Run `plan` and return the results of every pair. A finished run in `run_folder` is not repeated."""
    if run_folder and (stored_results := run_folder.begin("crossplay", compute_plan_fingerprint(plan))):
        return stored_results
    results = build_crossplay_results(plan, run_evaluation(plan, settings, run_folder))
    if run_folder:
        log_success_matrix(run_folder, results["matrix"])
    return results
