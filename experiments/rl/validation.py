"""Validation during fine-tuning, on rounds that are used neither for training nor for the final evaluation."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from refgame.agents import Listener, load_listener, load_speaker
from refgame.agents.base import Agent
from refgame.agents.independence import find_dependent_judges, find_training_judges
from refgame.agents.judges import load_judges
from refgame.agents.loading import make_noise
from refgame.agents.rollout import RoundBatch
from refgame.experiments.evaluation.play import crossplay, play
from refgame.experiments.registry import load_game_baselines
from refgame.experiments.result_types import PairResults, SuccessMatrix
from refgame.games import Dice, Game, InputError
from refgame.games.records import Record, iter_outcome_records

from .finetune_setup import FinetuneSetup
from .population import get_module_role

_VALIDATION_SEED_OFFSET = 1_000_003  # added to the run's seed
_MAX_TRAIN_CURVE_EPISODES = 1000
_SPLIT_PROBE_EPISODES = 64
_EXAMPLE_EPISODE_COUNT = 8


class ValidationEvaluator:
    """Computes validation metrics, on the same rounds every time.

    Args:
        setup: the training game, the settings and the frozen agents.
        device: where the agents run.
        episode_count: the number of episodes per pair of agents.
        validator: a held-out partner of either role, which gives no reward in training.
    """

    def __init__(
        self, setup: FinetuneSetup, device: torch.device, episode_count: int, validator: Agent | None = None
    ) -> None:
        self.finetune_setup = setup
        self.device = device
        self.episode_count = episode_count
        self.validator = validator
        self.seed = setup.settings.seed + _VALIDATION_SEED_OFFSET
        try:
            self.game = setup.game.on_part("dev")
        except InputError:  # the dev split has too few candidates for a round
            self.game = setup.game
        self.split = "train" if is_same_split(self.game, setup.game) else "dev"
        self.excluded_judges = self.find_excluded_judges(load_judges(self.game))

    def find_excluded_judges(self, judges: dict[str, Listener]) -> dict[str, str]:
        """Return, for each of `judges` that is not independent of this fine-tuning, the reason."""
        setup = self.finetune_setup
        partners: list[Agent] = [setup.speaker, *setup.partners]
        if "listener" in setup.settings.learner_roles:
            partners.append(setup.listener)
        validators = [] if self.validator is None else [self.validator]
        earlier_judges = find_training_judges(judges, setup.speaker, setup.game)
        validator_judges = find_dependent_judges(judges, validators)
        partner_judges = find_dependent_judges(judges, partners)
        reason_by_judge = dict.fromkeys(
            earlier_judges, "it rewarded or validated an earlier fine-tuning of the speaker"
        )
        reason_by_judge |= dict.fromkeys(validator_judges, "it is the validator's model")
        reason_by_judge |= dict.fromkeys(partner_judges, "it is a partner's model, and gave the reward")
        return reason_by_judge

    def compute_validation_metrics(self, learners: dict[str, Agent]) -> dict[str, float]:
        """Return the metrics of `learners`, which are keyed by module id, by TensorBoard tag.

        Among the tags are:
            success/NAME: of the first speaker with the listener NAME.
            success/own: of the learners with each other, or with the first partner.
            success/validator: with the validator, or `success/own` if there is none. It selects the checkpoint.
            success/held_out: on held-out candidates, if the game defines this metric.
            success/train: of the first pair on the train split, if `pretrained=false` and `self.split` is `dev`.
        """
        settings = self.finetune_setup.settings
        speakers, listeners = self._group_agents_by_role(learners)
        # A pair is a speaker's name and a listener's name.
        training_listener_names = list(listeners)[: settings.population]
        training_pairs = [(speaker, listener) for speaker in speakers for listener in training_listener_names]
        if isinstance(self.validator, Listener):
            listeners["validator"] = self.validator
            validator_pairs = [(speaker, "validator") for speaker in speakers]
        elif self.validator is not None:
            speakers["validator"] = self.validator
            validator_pairs = [("validator", "listener")]
        else:
            validator_pairs = training_pairs
        results = crossplay(
            self.game,
            speakers,
            listeners,
            episodes=self.episode_count,
            seed=self.seed,
            device=self.device,
            decoding="best" if "speaker" in learners else "sample",
            noise=settings.noise,
        )

        metrics = {f"success/{name}": pair["success"] for name, pair in results["pairs"]["speaker"].items()}
        metrics["success/own"] = _compute_mean_success(results["matrix"], training_pairs)
        metrics["success/validator"] = _compute_mean_success(results["matrix"], validator_pairs)
        diagonal_pairs = training_pairs[:: settings.population + 1]  # each speaker with the listener of the same index
        held_out_rates = [
            self._measure_held_out_success(speakers[speaker], listeners[listener])
            for speaker, listener in diagonal_pairs
        ]
        if None not in held_out_rates:
            metrics["success/held_out"] = float(np.mean(np.array(held_out_rates)))
        if not settings.pretrained and self.split != "train":
            metrics["success/train"] = self._measure_train_success(learners)
        first_speaker, first_listener = training_pairs[0]
        return metrics | _extract_pair_metrics(results["pairs"][first_speaker][first_listener], self.excluded_judges)

    def play_example_episodes(self, learners: dict[str, Agent]) -> list[Record]:
        """Return the records of a few fixed rounds, played by the first pair of `learners`."""
        dice = Dice.for_episodes(self.seed, range(_EXAMPLE_EPISODE_COUNT), self.device)
        speakers, listeners = self._group_agents_by_role(learners)
        speaker = load_speaker(speakers["speaker"], self.game)
        listener = load_listener(next(iter(listeners.values())), self.game)
        noise = make_noise(speaker, self.game, self.finetune_setup.settings.noise)
        round_batch = RoundBatch(self.game, self.game.deal(dice), dice, noise)
        [outcome] = round_batch.play_round(speaker, [listener])
        sent_texts = (outcome.sent or outcome.messages).texts()
        episodes = iter_outcome_records(self.game, outcome, outcome.messages.texts())
        return [episode | {"sent": text} for episode, text in zip(episodes, sent_texts, strict=True)]

    def _measure_held_out_success(self, speaker: Any, listener: Any) -> float | None:
        """Return the pair's success on the held-out dev candidates, or None if the game has no such metric."""
        setup = self.finetune_setup
        baselines = load_game_baselines(self.game.kit)
        metrics = baselines.compute_held_out_metrics(setup.game, speaker, listener, "dev", setup.settings.noise)
        return metrics.get("held_out_success")

    def _measure_train_success(self, learners: dict[str, Agent]) -> float:
        results = play(
            self.finetune_setup.game,
            learners["speaker"],
            learners["listener"],
            episodes=min(self.episode_count, _MAX_TRAIN_CURVE_EPISODES),
            judges=False,
            seed=self.seed,
            device=self.device,
            noise=self.finetune_setup.settings.noise,
        )
        return results["success"]

    def _group_agents_by_role(self, learners: dict[str, Agent]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the speakers and the listeners by name: `learners` first, and then their frozen partners."""
        sorted_learners = sorted(learners.items())
        speakers = {name: agent for name, agent in sorted_learners if get_module_role(name) == "speaker"}
        listeners = {name: agent for name, agent in sorted_learners if get_module_role(name) == "listener"}
        partners = {f"partner{number}": partner for number, partner in enumerate(self.finetune_setup.partners, 1)}
        return speakers or {"speaker": self.finetune_setup.speaker}, listeners | partners


def is_same_split(first_game: Game, second_game: Game) -> bool:
    """Return whether `first_game` and `second_game` sample the same candidates from the same seed."""
    if first_game is second_game:
        return True
    dice = Dice.for_episodes(0, range(_SPLIT_PROBE_EPISODES))
    first_names = first_game.names(first_game.deal(dice).context)
    second_names = second_game.names(second_game.deal(dice).context)
    return first_names == second_names


def _compute_mean_success(success_matrix: SuccessMatrix, pairs: list[tuple[str, str]]) -> float:
    return float(np.mean([success_matrix[speaker][listener] for speaker, listener in pairs]))


def _extract_pair_metrics(pair_results: PairResults, excluded_judges: Collection[str]) -> dict[str, float]:
    """Return the language, judge and per-condition metrics in `pair_results`, except those of `excluded_judges`."""
    judge_scores = {name: score for name, score in pair_results["judge_scores"].items() if name not in excluded_judges}
    metrics = {"language/words": pair_results["words"]}
    metrics |= {f"judges/{name}": score["success"] for name, score in judge_scores.items()}
    for name, scores in {"partner": pair_results, **judge_scores}.items():
        metrics |= {f"by_condition/{name}/{condition}": rate for condition, rate in scores["by_condition"].items()}
    language_metrics: Mapping[str, Any] = pair_results["language"]
    for name in ("distinct_messages", "drift", "topographic_similarity"):
        if language_metrics.get(name) is not None:
            metrics[f"language/{name}"] = language_metrics[name]
    return metrics
