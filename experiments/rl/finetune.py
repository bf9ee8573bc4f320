"""The `finetune` task: train agents on communicative success, and evaluate them before and after."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from refgame.agents.base import Agent, is_slow
from refgame.experiments.cluster import start_ray
from refgame.experiments.evaluation.assignment import get_agent_name
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.evaluation.play import crossplay
from refgame.experiments.evaluation.results import build_play_results
from refgame.experiments.evaluation.runner import run_evaluation
from refgame.experiments.evaluation.settings import PlaySettings
from refgame.experiments.evaluation.tensorboard import log_episode_histograms
from refgame.experiments.registry import load_game_baselines
from refgame.experiments.result_types import FinetuningResults, StageResults, SuccessMatrix
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import compute_metrics, predict_log_probs
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.experiments.task_call import TaskCall
from refgame.games import Game, InputError, load_corpus
from refgame.utils.devices import resolve_device

from .finetune_setup import FinetuneSetup, build_finetune_setup
from .population import get_module_id
from .settings import FinetuneSettings
from .trainer import FinetuneTrainer
from .validation import ValidationEvaluator, is_same_split

_LISTENER_EVALUATION_EPISODES = 30_000  # a listener's improvement is too small to detect in fewer episodes
_LANGUAGE_MODEL_EVALUATION_EPISODES = 500  # or `validation_episodes`, if that is more


def finetune(
    game: Any,
    folder: RunFolder | Path | str,
    speaker: Any = None,
    listener: Any = None,
    partners: Any = None,
    validator: Any = None,
    corpus: Any = None,
    *,
    resume: bool = False,
    **settings: Any,
) -> FinetuningResults:
    """Train agents on communicative success. Return the results of `play` with the first partner, plus `before`.

    Args:
        game: a game, or anything that `load_game` accepts.
        folder: a path or a `RunFolder`, as for `play`, in which the agents are saved. If the `RunFolder` was opened
            with `resume=True`, training continues from its last checkpoint.
        speaker, listener: the initial agents; by default `s0` and `l0`.
        partners: the frozen listeners that reward the speaker.
        validator: a held-out partner that gives no reward. The checkpoint with the best success with it is saved.
        corpus: human rounds for the listener's supervised rehearsal loss.
        resume: whether to continue the run in `folder`. A `RunFolder` must itself be opened with `resume=True`.
        settings: the settings of `task=finetune`, such as `learn`, `episodes`, `algorithm` and `lr`.

    >>> results = finetune("colors", "runs/tuned", episodes=40_000)  # doctest: +SKIP
    """
    if resume and isinstance(folder, RunFolder) and not folder.is_resumed:
        raise InputError(f"resume=True, but {folder.path} is new and holds no checkpoint: open it with resume=True")
    agent_specs = {"speaker": speaker, "listener": listener, "partners": partners, "validator": validator}
    call = TaskCall(game, FinetuneSettings, **agent_specs, corpus=corpus, **settings)
    return call.run_task(partial(run_finetuning, call.game, call.settings), folder, resume=resume)


def run_finetuning(game: Game, settings: FinetuneSettings, run_folder: RunFolder) -> FinetuningResults:
    """Train on `game` with the resolved `settings`, save the agents in `run_folder`, and return the results."""
    if (settings.replace_every or 0) >= settings.episodes:
        raise InputError(
            f"replace_every={settings.replace_every} replaces no agent in {settings.episodes:,} episodes: reduce it"
        )
    run_folder.register_task("finetune")
    game = game.get_held_out_game()
    setup = build_finetune_setup(game, settings)
    prefers_cpu = not is_slow(setup.speaker, setup.listener, *setup.partners) and "finetune" in game.kit.on_cpu
    settings = replace(settings, device=resolve_device(settings.device, prefers_cpu))

    trainer = FinetuneTrainer(game, settings, setup, run_folder, settings.device)
    resumed_checkpoint = trainer.read_checkpoint() if run_folder.is_resumed else None
    start_ray(settings.ray_address, settings.workers + settings.num_learners)
    with warnings.catch_warnings(action="ignore"), use_torch_seed(settings.seed):  # RLlib emits deprecation warnings
        episodes_per_second = trainer.train_agents(resumed_checkpoint)

    selected_checkpoint = trainer.select_checkpoint()
    learners = setup.create_initial_learners()
    for module_id, weights in selected_checkpoint["weights"].items():
        learners[module_id].load_state_dict(weights)
    trainer.save_agents(learners, run_folder.path)

    episode_count = selected_checkpoint["episodes"]
    return _build_results(game, settings, trainer.evaluator, learners, episode_count, episodes_per_second, run_folder)


def _build_results(
    game: Game,
    settings: FinetuneSettings,
    evaluator: ValidationEvaluator,
    learners: dict[str, Agent],
    episode_count: int,
    episodes_per_second: float,
    run_folder: RunFolder,
) -> FinetuningResults:
    """Evaluate the initial agents and `learners`, whose weights are from after `episode_count` training episodes.

    `episodes_per_second` is the throughput of the training.
    """
    setup = evaluator.finetune_setup
    initial_pair = {"speaker": setup.speaker, "listener": setup.listener}
    if setup.partners and "listener" not in settings.learner_roles:
        initial_pair["listener"] = setup.partners[0]
    trained_pair = initial_pair | {role: learners[role] for role in settings.learner_roles}

    initial_results = _evaluate_pair(game, settings, evaluator, initial_pair, None)
    run_folder.delete_checkpoints()  # of a final evaluation before the run was resumed
    results = cast(FinetuningResults, _evaluate_pair(game, settings, evaluator, trained_pair, run_folder))
    log_episode_histograms(run_folder, game)
    if settings.population > 1:
        results["population"] = _compute_crossplay_matrix(game, settings, learners)
    if not episode_count:
        scorers = "its partner" if evaluator.validator is None else "the validator and its partner together"
        results["notes"].append(f"Learning made it worse with {scorers}, so the start was kept.")
    results["notes"] += _describe_compositionality_pressures(setup)
    results["notes"] += setup.notes
    results["partners"] = _get_partner_names(game, settings, setup)
    results["curve_split"] = evaluator.split
    results["scored_split"] = _get_evaluation_split(game, evaluator)
    results["before"] = initial_results
    results["chosen_after"] = episode_count
    results["learning_episodes_per_second"] = episodes_per_second
    return results


def _describe_compositionality_pressures(setup: FinetuneSetup) -> list[str]:
    """Return a note if an emergent language was trained with `weight_decay` or `variety`, which favour structure."""
    values = {"weight_decay": setup.weight_decay, "variety": setup.settings.variety}
    pressures = [f"{key}={value:g}" for key, value in values.items() if value]
    if setup.settings.pretrained or not pressures:
        return []
    return [
        f"Training used {' and '.join(pressures)}, which can push a language toward compositionality. "
        "To see what emerges without that pressure, set weight_decay=0 variety=0."
    ]


def _get_partner_names(game: Game, settings: FinetuneSettings, setup: FinetuneSetup) -> list[str]:
    """Return the names of the listeners that rewarded the speaker. An object is named by its class."""
    if not setup.partners:
        return []
    return [get_agent_name(spec) for spec in settings.partners or game.kit.partners]


def _get_evaluation_split(game: Game, evaluator: ValidationEvaluator) -> str:
    """Return the name of the split from which `game` samples its rounds."""
    if is_same_split(game, evaluator.finetune_setup.game):
        return "train"
    return "dev" if is_same_split(game, evaluator.game) else "test"


def _evaluate_pair(
    game: Game,
    settings: FinetuneSettings,
    evaluator: ValidationEvaluator,
    agents_by_role: dict[str, Any],
    run_folder: RunFolder | None,
) -> StageResults:
    """Return the results of `play` for `agents_by_role`, and write the episodes to `run_folder` unless it is None."""
    setup = evaluator.finetune_setup
    speaker = agents_by_role["speaker"]
    listener = agents_by_role["listener"]
    play_kwargs = _get_play_kwargs(settings)
    if settings.learn == "listener":  # evaluate it on its training distribution, the speaker's samples
        play_kwargs |= {"decoding": "sample", "episodes": _LISTENER_EVALUATION_EPISODES}
    if speaker.is_language_model or listener.is_language_model:
        play_kwargs["episodes"] = max(_LANGUAGE_MODEL_EVALUATION_EPISODES, evaluator.episode_count)
    play_settings = PlaySettings(speaker=speaker, listener=listener, **play_kwargs)
    plan = EvaluationPlan.from_settings(game, play_settings)
    excluded_judges = evaluator.find_excluded_judges(plan.judges)
    judges = {name: judge for name, judge in plan.judges.items() if name not in excluded_judges}
    plan = replace(plan, judges=judges, excluded_judges=plan.excluded_judges | excluded_judges)
    results: StageResults = {**build_play_results(plan, run_evaluation(plan, play_settings, run_folder))}

    if setup.rehearsal_dataset:
        dev_dataset = MessageDataset.from_rounds(
            game, load_corpus(game, settings.corpus)["dev"], plan.device, keep_texts=listener.is_language_model
        )
        log_probs = predict_log_probs(listener, dev_dataset)
        results["human_dev"] = compute_metrics(log_probs, dev_dataset.target)["accuracy"]
    baselines = load_game_baselines(game.kit)
    held_out_metrics = baselines.compute_held_out_metrics(setup.game, speaker, listener, "test", settings.noise)
    language_metrics = results["language"] | baselines.compute_full_language_metrics(setup.game, speaker)
    return cast(StageResults, {**results, **held_out_metrics, "language": language_metrics})


def _compute_crossplay_matrix(game: Game, settings: FinetuneSettings, learners: dict[str, Agent]) -> SuccessMatrix:
    """Return the success of every pair of `learners`, by speaker and then by listener.

    An agent's key is the number of its directory under `population/`.
    """
    agent_indices = range(settings.population)
    speakers = {str(index + 1): learners[get_module_id("speaker", index)] for index in agent_indices}
    listeners = {str(index + 1): learners[get_module_id("listener", index)] for index in agent_indices}
    return crossplay(game, speakers, listeners, judges=False, **_get_play_kwargs(settings))["matrix"]


def _get_play_kwargs(settings: FinetuneSettings) -> dict[str, Any]:
    """Return the training `settings` that also apply to the final evaluation."""
    return {"seed": settings.seed, "device": settings.device, "noise": settings.noise}
