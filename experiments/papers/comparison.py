"""`task=compare`: an experiment, over several seeds, on what reinforcement learning adds to supervised training.

An arm is one training method at one fraction of the training data. `GameBaselines.get_arm_factory` supplies a
game's own arms. Any other game, corpus or model gets those of `list_recipe_arm_generators`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from refgame.agents import Listener, load_judges, load_listener
from refgame.experiments.evaluation.human_estimate import HumanSuccessEstimator
from refgame.experiments.evaluation.play import crossplay
from refgame.experiments.fingerprints import compute_comparison_fingerprint
from refgame.experiments.metrics.intervals import summarize_seeds
from refgame.experiments.ray_pool import run_jobs_parallel
from refgame.experiments.registry import load_game_baselines
from refgame.experiments.result_types import PairResults, PaperResults, SeedSummary
from refgame.experiments.run_folder import RunFolder
from refgame.games import Game, load_corpus
from refgame.utils import plotting
from refgame.utils.config import bind_settings
from refgame.utils.devices import resolve_device
from refgame.utils.io import write_atomic

from .arms import list_recipe_arm_generators
from .judge import train_corpus_judge
from .replicate import DECODINGS, ArmGenerator, ArmResults, ExperimentArm, SeedReplicate
from .settings import CompareSettings


def compare_training_methods(game: Game, settings: CompareSettings, run_folder: RunFolder) -> PaperResults:
    """Train every arm of `game` with each seed, evaluate all on the same test rounds, and return the results.

    `invented_languages` holds the cross-play success between the pairs that different seeds trained from scratch.
    """
    arm_factory = load_game_baselines(game.kit).get_arm_factory()
    has_generic_arms = arm_factory is None or settings.model is not None or settings.corpus is not None
    if arm_factory and not has_generic_arms:
        arm_generators = bind_settings(arm_factory, settings, ["shares"], f"the study of game={game.name}")()
    else:
        arm_generators = list_recipe_arm_generators(game, settings)
    if saved_results := run_folder.begin("compare", compute_comparison_fingerprint(game, settings, has_generic_arms)):
        return saved_results
    # Release 0.2.0 saved no such flag, so saved progress without it is from that release.
    is_from_0_2_0 = run_folder.logbook.load_or_compute("is_from_0_2_0", (run_folder.path / "progress").exists)

    game = game.on_part("test")
    device = resolve_device(settings.device, "compare" in game.kit.on_cpu and settings.model is None)
    judges = None
    notes: list[str] = []
    if settings.corpus is not None or not load_judges(game):  # the game's judges may not know a corpus's language
        judge, notes = train_corpus_judge(game, settings, run_folder, device)
        judges = {"held-out": judge}
    replicates = _build_replicates(game, settings, run_folder, device, judges, is_from_0_2_0)
    is_parallel = device.type == "cpu" and not settings.workers
    job_results = _run_arms([*arm_generators, _train_scratch_arm], replicates, is_parallel)

    scratch_runs = {f"seed {replicate.seed}": replicate.output_directory / "scratch" for replicate in replicates}
    crossplay_results = crossplay(game, scratch_runs, scratch_runs, judges=False, seed=settings.seed, device=device)
    arms = _summarize_arms(job_results)
    _plot_judged_success(arms, run_folder)
    return {"seeds": settings.seeds, "arms": arms, "invented_languages": crossplay_results["matrix"], "notes": notes}


def _build_replicates(
    game: Game,
    settings: CompareSettings,
    run_folder: RunFolder,
    device: torch.device,
    judges: dict[str, Listener] | None,
    is_from_0_2_0: bool,
) -> list[SeedReplicate]:
    """Return one replicate for each seed of `settings`, each with a subdirectory of `run_folder`."""
    human_estimator = None
    if game.kit.like_people and settings.corpus is None:
        human_estimator = HumanSuccessEstimator(game, load_corpus(game)["test"], settings.seed, device)
        human_estimator.score_recorded_messages()  # once here, instead of in each job's copy
    return [
        SeedReplicate(
            game,
            settings,
            seed,
            device,
            run_folder.path / f"seed{seed}",
            run_folder.logbook.with_prefix(f"seed{seed}", quiet=True),
            run_folder.settings,
            judges,
            human_estimator,
            is_from_0_2_0,
        )
        for seed in range(settings.seed, settings.seed + settings.seeds)
    ]


def _run_arms(
    arm_generators: Sequence[ArmGenerator], replicates: Sequence[SeedReplicate], is_parallel: bool
) -> list[ArmResults]:
    """Run one job for each generator and replicate, and return the results in that order."""
    jobs = [partial(replicate.evaluate_arms, generator) for generator in arm_generators for replicate in replicates]
    # The last jobs take longest, so they start first.
    reversed_results = run_jobs_parallel("training the arms", jobs[::-1], is_parallel)
    return reversed_results[::-1]


def _train_scratch_arm(replicate: SeedReplicate) -> Iterator[ExperimentArm]:
    """Yield the arm whose speaker and listener learn from the reward alone, with no supervised training."""
    speaker = replicate.finetune_speaker("scratch", pretrained=False)
    listener = load_listener(replicate.output_directory / "scratch", replicate.game)
    yield "success alone", 0.0, speaker, listener


def _summarize_arms(job_results: Sequence[ArmResults]) -> list[dict[str, Any]]:
    """Return an entry for each arm, with its metrics over seeds for each decoding. `share` is its data fraction."""
    runs_by_arm: dict[tuple[str, float], dict[str, list[PairResults]]] = defaultdict(lambda: defaultdict(list))
    for results in job_results:
        for (name, fraction, decoding), run in results.items():
            runs_by_arm[name, fraction][decoding].append(run)
    arms = []
    for (name, fraction), runs_by_decoding in runs_by_arm.items():
        summaries = {decoding: _summarize_runs(runs) for decoding, runs in runs_by_decoding.items()}
        arms.append({"arm": name, "share": fraction, **summaries})
    return arms


def _summarize_runs(runs: list[PairResults]) -> dict[str, Any]:
    """Return the mean and interval of each metric over `runs`, which hold the play results of one seed each."""
    judge_names = [name for name in runs[0]["judges"] if all(name in run["judges"] for run in runs)]
    return {
        "judged": _summarize_values([run["judged_success"] for run in runs]),
        "judges": {name: _summarize_values([run["judges"][name] for run in runs]) for name in judge_names},
        "partner": _summarize_values([run["success"] for run in runs]),
        "words": _summarize_values([run["words"] for run in runs]),
        "distinct": _summarize_values([run["language"]["distinct_messages"] for run in runs]),
        "drift": _summarize_values([run["language"].get("drift") for run in runs]),
        "misuse": _summarize_values([run["language"].get("misuse") for run in runs]),
        "people": _summarize_values([run["people"]["success"] if "people" in run else None for run in runs]),
        "people_coverage": _summarize_values([run["people"]["coverage"] if "people" in run else None for run in runs]),
    }


def _summarize_values(values: list[float | None]) -> SeedSummary | None:
    """Return the mean and interval of `values`, or None if any seed has no value."""
    present_values = [value for value in values if value is not None]
    return summarize_seeds(present_values) if len(present_values) == len(values) else None


def build_judged_success_series(arms: list[dict[str, Any]]) -> dict[str, dict[str, plotting.PointEstimate]]:
    """Return one plot series for each decoding, with the judged success of each of `arms` and its 95% interval."""
    labels = [f"{arm['arm']}, {arm['share']:.0%} of the data" if arm["share"] else arm["arm"] for arm in arms]
    series = {}
    for decoding in DECODINGS:
        summaries = [arm[decoding]["judged"] for arm in arms]
        series[f"decoding={decoding}"] = {
            label: (summary["mean"], summary["ci95"]) for label, summary in zip(labels, summaries, strict=True)
        }
    return series


def _plot_judged_success(arms: list[dict[str, Any]], run_folder: RunFolder) -> None:
    """Write `comparison.png`, and log the figure and the curves to TensorBoard."""
    with plotting.create_figure(9, 1.2 + 0.45 * len(arms)) as figure:
        plotting.plot_point_estimates(
            figure.subplots(), build_judged_success_series(arms), "judged success (%), with 95% intervals over seeds"
        )
        write_atomic(run_folder.path / "comparison.png", plotting.serialize_figure(figure, "png"))
        run_folder.summary_writer.add_figure("comparison", figure, 0, close=False)
    # One curve for each decoding and arm name, whose step is the percentage of the training data.
    for decoding in DECODINGS:
        for arm in arms:
            data_percentage = round(100 * arm["share"])
            run_folder.log_metrics({f"{decoding}/{arm['arm']}": arm[decoding]["judged"]["mean"]}, data_percentage)
