"""The tables of Monroe et al. (2017) and of Brickner's replication, computed with this project's agents."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refgame.agents import RSA, Listener, Speaker, load_listener, load_speaker, save_agent
from refgame.agents.blends import blend_log_probs
from refgame.agents.colors.composite import (
    BLEND_BASE_LISTENERS,
    BLEND_COMPONENTS,
    compute_blend_exponents,
    load_pretrained_blend_weights,
)
from refgame.agents.rollout import RoundBatch
from refgame.experiments.evaluation.batch_scheduler import BatchScheduler
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.metrics.success_counts import SuccessCounts
from refgame.experiments.result_types import PaperResults
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.supervised.dataset import MessageDataset, PackedMessages
from refgame.experiments.supervised.maximum_likelihood import compute_metrics, predict_log_probs
from refgame.experiments.supervised.settings import NO_OVERRIDES
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.games import Game, Rounds, load_corpus
from refgame.games.datasets.corpus import get_game_indices
from refgame.utils.checkpoint_store import CheckpointStore
from refgame.utils.progress import show_progress

from . import paper
from .behaviour import compute_speaker_behavior_metrics
from .xkcd import add_random_distractors, build_color_name_dataset, load_xkcd_names

_ROUNDS_PER_XKCD_NAME = 100


def reproduce_color_tables(
    game: Game, run_folder: RunFolder, seed: int, device: torch.device, split: str | None, recipe: str
) -> dict[str, Any]:
    """Return the listeners' metrics on the human messages of `split` (None for dev and test), and speaker behaviour.

    With `recipe="paper"`, Brickner's L0 and S0 are first trained and saved in `run_folder`. Otherwise the pretrained
    agents are evaluated, including `best`.
    """
    corpus = load_corpus(game)
    splits = [split] if split else ["dev", "test"]
    checkpoint_store = run_folder.logbook
    if recipe == "paper":
        _train_paper_agents(game, corpus, run_folder, seed, device)
        base_suffix = f"@{run_folder.path}"
        rsa = RSA(sets=paper.ALTERNATIVE_SET_COUNT)
        blend_weights = paper.BLEND_WEIGHTS
        listener_names = list(BLEND_BASE_LISTENERS)
    else:
        base_suffix = ""
        rsa = RSA()
        blend_weights = load_pretrained_blend_weights()
        listener_names = [*BLEND_BASE_LISTENERS, "best"]
    listeners = {name: load_listener(name + base_suffix, game, rsa).to(device) for name in listener_names}
    speakers = {name: load_speaker(name + base_suffix, game, RSA(fluency=0)) for name in ("s0", "s1")}

    results: dict[str, Any] = {
        "recipe": recipe,
        "blend_weights": blend_weights,
        "listeners": _evaluate_listeners(
            game, listeners, blend_weights, corpus, splits, seed, device, checkpoint_store
        ),
        "published": paper.PUBLISHED_RESULTS,
    }
    evaluate_speakers = partial(_evaluate_speakers, game, speakers, corpus["dev"], corpus["train"], seed, device)
    results["behaviour"] = checkpoint_store.load_or_compute("behaviour", evaluate_speakers)
    if "best" in listeners:
        results["xkcd"] = _evaluate_on_held_out_names(game, listeners["best"].cpu(), seed)
    return results


def _train_paper_agents(
    game: Game, corpus: dict[str, Rounds], run_folder: RunFolder, seed: int, device: torch.device
) -> None:
    """Train Brickner's L0 and S0 on `corpus`, and save them in `run_folder`."""
    train = MessageDataset.from_rounds(game, corpus["train"], device)
    dev = MessageDataset.from_rounds(game, corpus["dev"], device)
    for name, train_agent in paper.PAPER_TRAINERS.items():
        with use_torch_seed(seed):
            agent = train_agent(train, dev, NO_OVERRIDES, run_folder.logbook.with_prefix(name))
        origin = {"command": run_folder.settings.get("command"), "words": train.get_frequent_words(min_count=1)}
        save_agent(agent, run_folder.path, game.provenance.build_origin(train.context) | origin)


def _evaluate_listeners(
    game: Game,
    listeners: dict[str, Listener],
    blend_weights: dict[str, float],
    corpus: dict[str, Rounds],
    splits: list[str],
    seed: int,
    device: torch.device,
    checkpoint_store: CheckpointStore,
) -> dict[str, Any]:
    """Return split -> listener name -> metrics, for `listeners`, their blends and the human listeners."""
    metrics_by_split = {}
    with show_progress("scoring listeners", len(splits) * len(listeners)) as advance_progress:
        for split in splits:
            dataset = MessageDataset.from_rounds(game, corpus[split], device, seed)
            log_probs = {}  # listener name -> [round, candidate]
            for name, listener in listeners.items():
                predict = partial(predict_log_probs, listener, dataset, seed)
                log_probs[name] = checkpoint_store.load_or_compute(f"{split}-{name}", predict).cpu()
                advance_progress(1)
            member_log_probs = torch.stack([log_probs[name] for name in BLEND_BASE_LISTENERS], -1)
            for name in BLEND_COMPONENTS:
                log_probs[name] = blend_log_probs(member_log_probs, compute_blend_exponents(name, blend_weights))
            target = dataset.target.cpu()
            metrics_by_split[split] = _compute_listener_metrics(log_probs, target, corpus[split], corpus["train"])
    return metrics_by_split


def _compute_listener_metrics(
    log_probs: dict[str, Tensor], target: Tensor, rounds: Rounds, train: Rounds
) -> dict[str, Any]:
    """Return the metrics of each listener in `log_probs`, and of the human listeners, on `rounds`.

    `target [round]` indexes the shuffled candidates of `log_probs`, so it differs from `rounds.target`.
    """
    assert rounds.choice is not None
    names = [name for name in (*BLEND_BASE_LISTENERS, *BLEND_COMPONENTS, "best") if name in log_probs]
    model_outcomes = [log_probs[name].argmax(-1) == target for name in names]
    human_outcomes = rounds.choice == rounds.target
    outcomes = torch.stack([*model_outcomes, human_outcomes], 1).numpy()  # [round, listener]

    counts = _count_successes(outcomes, rounds, np.ones(len(rounds), dtype=bool))
    metrics: PaperResults = {name: counts.compute_success_rate(column) for column, name in enumerate([*names, "human"])}
    for column, name in enumerate(names):
        metrics[name]["perplexity"] = compute_metrics(log_probs[name], target)["perplexity"]
        if column > 0:  # column 0 is l0
            metrics[name]["against_l0"] = counts.compute_success_difference(column, 0)
    if "best" in names:
        metrics["best"]["against_humans"] = _compare_best_with_humans(outcomes, rounds, train)
    return metrics


def _compare_best_with_humans(outcomes: np.ndarray, rounds: Rounds, train: Rounds) -> dict[str, Any]:
    """Compare the last two columns of `outcomes [round, listener]`, `best` and the humans, on subsets of `rounds`."""
    human_column = outcomes.shape[1] - 1
    best_column = human_column - 1
    excluded_speakers = [*set(train.source["speaker"]), "NA"]  # a speaker without an id may be in `train` too
    subset_masks = {
        "all rounds": np.ones(len(rounds), dtype=bool),
        "speakers unseen in training": ~np.isin(rounds.source["speaker"], excluded_speakers),
        "no listener chat": ~rounds.source["listener_chat"],
    }
    comparisons = {}
    for subset_name, round_mask in subset_masks.items():
        counts = _count_successes(outcomes, rounds, round_mask)
        comparisons[subset_name] = {
            "rounds": int(round_mask.sum()),
            "best": counts.compute_success_rate(best_column)["success"],
            "human": counts.compute_success_rate(human_column)["success"],
            **counts.compute_success_difference(best_column, human_column),
        }
    return comparisons


def _count_successes(outcomes: np.ndarray, rounds: Rounds, round_mask: np.ndarray) -> SuccessCounts:
    """Count the `outcomes [round, listener]` of the rounds in `round_mask`, clustered by game."""
    conditions = rounds.condition.numpy()[round_mask]
    clusters = np.asarray(get_game_indices(rounds))[round_mask, None]
    return SuccessCounts.from_outcomes(outcomes[round_mask], conditions, rounds.conditions, clusters)


def _evaluate_speakers(
    game: Game, speakers: dict[str, Speaker], dev: Rounds, train: Rounds, seed: int, device: torch.device
) -> dict[str, Any]:
    """Return the behaviour metrics of the humans and of each of `speakers`, which sample one message per `dev` round.

    As in the paper, a human speaker's messages within one round count separately.
    """
    assert dev.said is not None and train.said is not None
    known_words = set(PackedMessages.from_texts(game, train.said).vocabulary.words)
    conditions = [dev.conditions[index] for index in dev.condition.tolist()]
    human_messages = []
    for condition, joined_text in zip(conditions, dev.said, strict=True):
        human_messages += [(condition, text) for text in joined_text.split(" ~ ")]

    messages_by_speaker = {"human": human_messages}
    for name, speaker in speakers.items():
        plan = EvaluationPlan(game, {name: speaker}, {}, len(dev), dev, seed=seed).to(device)
        texts = []
        for block in BatchScheduler(plan, device):
            round_batch = RoundBatch(game, *plan.sample_rounds(block))
            texts += round_batch.run_speaker(speaker, sample=True).texts()
        messages_by_speaker[name] = list(zip(conditions, texts, strict=True))
    return {
        name: compute_speaker_behavior_metrics(messages, dev.conditions, known_words)
        for name, messages in messages_by_speaker.items()
    }


def _evaluate_on_held_out_names(game: Game, listener: Listener, seed: int) -> dict[str, Any]:
    """Return the success of `listener` on the held-out XKCD names, with two uniformly random sRGB distractors."""
    held_out_names = load_xkcd_names()[1]
    name_dataset = build_color_name_dataset(game, held_out_names)
    name_indices = torch.arange(len(name_dataset)).repeat(_ROUNDS_PER_XKCD_NAME)
    with use_torch_seed(seed):
        dataset = add_random_distractors(name_dataset[name_indices], 2)
    is_correct = predict_log_probs(listener, dataset).argmax(-1) == dataset.target
    conditions = np.zeros(len(dataset), dtype=int)
    clusters = name_indices[:, None].numpy()
    counts = SuccessCounts.from_outcomes(is_correct[:, None].numpy(), conditions, ("all",), clusters)
    return {"names": len(name_dataset), **counts.compute_success_rate(0)}
