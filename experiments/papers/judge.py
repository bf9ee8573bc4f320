"""The judge of `task=compare` for a game without judges, or for a user's corpus."""

import torch

from refgame.agents import Listener, load_listener, save_agent
from refgame.agents.nn.feature_networks import FeatureListener
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.supervised.maximum_likelihood import (
    TrainingConfig,
    compute_metrics,
    predict_log_probs,
    train_supervised,
)
from refgame.experiments.supervised.recipes import CorpusSplits, TrainingJob
from refgame.experiments.supervised.settings import NO_OVERRIDES
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.games import Game

from .settings import CompareSettings


def train_corpus_judge(
    game: Game, settings: CompareSettings, run_folder: RunFolder, device: torch.device
) -> tuple[Listener, list[str]]:
    """Train a listener on the corpus's dev split, on which no arm trains, and save it under `judge/`.

    Return it, and notes that include its accuracy on the train split, which it has not seen.
    """
    checkpoint_store = run_folder.logbook.with_prefix("judge", quiet=True)
    job = TrainingJob(game, run_folder.path / "judge", checkpoint_store, device, {"seed": settings.seed})
    splits = CorpusSplits.from_job(job, settings.corpus)
    config = TrainingConfig().apply_overrides(NO_OVERRIDES, len(splits.dev))
    with use_torch_seed(settings.seed):
        judge = FeatureListener(splits.dev.context.features.shape[-1])
        judge.encoder.fit_normalization(splits.dev.context)
        train_supervised(judge, splits.dev, config, checkpoint_store=checkpoint_store)
    save_agent(judge, job.output_directory, splits.build_judge_origin())
    game.provenance.save_agent_assets(job.output_directory)

    accuracy = compute_metrics(predict_log_probs(judge, splits.train), splits.train.target)["accuracy"]
    note = (
        f"The judge learned from the corpus's {len(splits.dev):,} dev rounds. "
        f"It finds the target of {accuracy:.1%} of the train messages, which it never saw."
    )
    return load_listener(job.output_directory, game), [*job.notes, note]
