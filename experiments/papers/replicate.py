"""One seed of `task=compare`: the fine-tuning and the evaluation of its arms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from refgame.agents import Listener, Speaker, load_judges, load_listener, load_speaker
from refgame.agents.independence import find_dependent_judges
from refgame.agents.serialization import load_saved_agent
from refgame.experiments.evaluation.human_estimate import HumanSuccessEstimator
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.evaluation.play import run_play
from refgame.experiments.evaluation.settings import PlaySettings
from refgame.experiments.result_types import PairResults
from refgame.experiments.rl.finetune import run_finetuning
from refgame.experiments.rl.settings import FinetuneSettings
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.settings import resolve_game_and_settings
from refgame.games import Game
from refgame.utils.checkpoint_store import CheckpointStore

from .settings import CompareSettings

# (name, fraction of the training data, speaker, partner listener)
ExperimentArm = tuple[str, float, Any, Any]
# Trains and yields arms that share models. Generators are independent of each other, so they can run in parallel.
ArmGenerator = Callable[["SeedReplicate"], Iterator[ExperimentArm]]
# (arm name, data fraction, decoding) -> the results of `run_play`
ArmResults = dict[tuple[str, float, str], PairResults]

_EVALUATION_ROUND_COUNT = 3000
DECODINGS = ("best", "sample")


@dataclass(frozen=True)
class SeedReplicate:
    """Trains and evaluates arms with one seed."""

    game: Game
    settings: CompareSettings
    seed: int
    device: torch.device
    output_directory: Path  # of this seed
    checkpoint_store: CheckpointStore
    run_settings: dict[str, Any]  # those of the parent run, which are saved with each fine-tuning run
    judges: dict[str, Listener] | None = None  # replace the game's judges
    human_estimator: HumanSuccessEstimator | None = None
    is_from_0_2_0: bool = False  # whether release 0.2.0, whose colour speaker has another recipe, started the run

    def evaluate_arms(self, generate_arms: ArmGenerator) -> ArmResults:
        """Evaluate each arm of `generate_arms` with each decoding. Checkpointed results are reused."""
        results = {}
        for name, fraction, speaker, partner in generate_arms(self):
            for decoding in DECODINGS:
                checkpoint_name = f"{name} {fraction:g} {decoding}"
                evaluate = partial(self.evaluate_speaker, speaker, partner, decoding)
                results[name, fraction, decoding] = self.checkpoint_store.load_or_compute(checkpoint_name, evaluate)
        return results

    def finetune_speaker(self, name: str, **finetune_settings: Any) -> Speaker:
        """Run `finetune` in the subdirectory `name`, unless it has finished there, and return the saved speaker."""
        shared_settings = {key: getattr(self.settings, key) for key in ("episodes", "workers", "ray_address")}
        run_directory = self.output_directory / name
        if not (run_directory / "results.json").exists():
            is_started = (run_directory / "settings.json").exists()
            game, settings = resolve_game_and_settings(
                self.game, FinetuneSettings, seed=self.seed, device=self.device, **shared_settings, **finetune_settings
            )
            with RunFolder(run_directory, self.run_settings, resume=is_started) as run_folder:
                run_folder.finish(run_finetuning(game, settings, run_folder))
        initial_speaker: Any = finetune_settings.get("speaker")
        is_user_class = getattr(initial_speaker, "is_built_from_class", False)
        user_class = type(initial_speaker) if is_user_class else None
        return load_speaker(load_saved_agent(run_directory, "speaker", self.game, user_class), self.game)

    def evaluate_speaker(self, speaker: Any, partner: Any, decoding: str) -> PairResults:
        """Return the results of `speaker` with `partner` and the judges, on the same rounds for every seed.

        Judges also evaluate an emergent language that they were not trained on: their failure is part of the result.
        """
        play_settings = PlaySettings(
            speaker=speaker,
            listener=partner,
            episodes=_EVALUATION_ROUND_COUNT,
            decoding=decoding,
            seed=self.settings.seed,
            device=self.device,
        )
        judges = dict(self.judges or load_judges(self.game))
        # A judge that provides the fine-tuned arm's reward evaluates no arm, so that all arms have the same judges.
        reward_listeners = [load_listener(name, self.game) for name in self.game.kit.partners]
        for name in find_dependent_judges(judges, reward_listeners):
            del judges[name]
        plan = EvaluationPlan.from_settings(self.game, play_settings, judges)
        plan.human_estimator = self.human_estimator if decoding == "best" else None
        return run_play(plan, play_settings)
