"""Estimates a speaker's success with human listeners from the choices recorded in a corpus (`people=true`).

A human choice depends on the candidates and the message, not on the message's author. So a recorded round is evidence
for any speaker, with an importance weight: the probability that this speaker sends the round's message, divided by the
probability that a human does. Importance weighting alone overestimates success, because it omits messages that humans
rarely send. The weights are therefore used only for the difference between human success and a model listener's, which
is added to the model listener's success on all of the speaker's messages. This is a doubly robust estimator.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from refgame.agents import Speaker, load_listener, load_speaker
from refgame.agents.adapters import use_response_cache
from refgame.agents.base import call_score
from refgame.agents.compatibility import find_incompatibility
from refgame.agents.nn.decoder import LSTMSpeaker
from refgame.agents.rollout import RoundBatch
from refgame.agents.rsa.alternatives import compute_message_match_mask
from refgame.agents.rsa.wrapper import score_all_targets
from refgame.experiments.metrics.clusters import find_response_clusters
from refgame.experiments.metrics.intervals import compute_rate_interval, compute_standard_error
from refgame.experiments.result_types import HumanEstimate, RateEstimate
from refgame.games import Game, InputError, Messages, Rounds
from refgame.games.rounds import gather_rows

from .batching import map_round_batches
from .recorded import load_recorded_rounds, subsample_episodes
from .settings import AgentAssignmentSettings, is_human

HUMAN_ESTIMATE_DISCLAIMER = (
    "Success with people is an estimate from the corpus's clicks, not a study: "
    "for messages that people do not say, it trusts a model listener."
)
# Coverage is the mean importance weight. Far above 1, the recorded messages resemble the speaker's more than human
# messages would.
_MIN_COVERAGE = 0.6
_MAX_COVERAGE = 2.0
_MAX_IMPORTANCE_WEIGHT = 30.0  # for one round and target
_SAMPLES_PER_TARGET = 8  # messages from a sampling speaker whose exact probabilities are not available


class HumanSuccessEstimator:
    """Estimates a speaker's success with the human listeners of `rounds`.

    `game.kit.like_people` names the models of human speakers and listeners that the estimator uses.
    """

    def __init__(self, game: Game, rounds: Rounds, seed: int = 0, device: torch.device | str = "cpu") -> None:
        assert game.kit.like_people
        if "people" in rounds.gaps:
            raise InputError(rounds.gaps["people"])
        if rounds.sizes is not None:
            raise InputError("people=true needs the same number of candidates in every round")
        if rounds.choice is None:
            raise InputError("people=true needs a choice in each of these rounds: the estimate is based on them")
        messages = rounds.require_messages()
        speaker_name, listener_name = game.kit.like_people
        self._model_speaker = load_speaker(speaker_name, game).to(device)
        self._model_listener = load_listener(listener_name, game).to(device)
        if reason := find_incompatibility(self._model_speaker, game, rounds, messages):
            raise InputError(f"people=true uses {speaker_name} as the model of human speakers, but it {reason}")
        self.game = game
        self.rounds = rounds
        self.seed = seed
        self.device = torch.device(device)
        self._target_probs = _compute_target_probs(game, rounds)  # [round, candidate]
        self.clusters, _, self.notes = find_response_clusters(game, rounds)
        self._cached_recorded_scores: tuple[Tensor, Tensor] | None = None

    @classmethod
    def from_settings(
        cls,
        game: Game,
        replayed_rounds: Rounds | None,
        settings: AgentAssignmentSettings,
        device: torch.device,
        max_rounds: int | None = None,
    ) -> HumanSuccessEstimator:
        """Return an estimator for `replayed_rounds`, or if None, for up to `max_rounds` rounds of the corpus."""
        if game.kit.like_people is None:
            raise InputError(
                f"people=true needs a corpus of human choices and models of its players; game={game.name} has none"
            )
        rounds = replayed_rounds or load_recorded_rounds(game, settings)
        if not replayed_rounds and max_rounds and max_rounds < len(rounds):
            rounds, _ = subsample_episodes(rounds, max_rounds, settings.seed)
        estimator = cls(game, rounds, settings.seed, device)
        if not replayed_rounds and estimator.rounds.context.size != game.context_size:
            raise InputError(f"people=true needs the corpus's context_size={estimator.rounds.context.size}")
        return estimator

    def count_messages(self, should_sample: bool) -> int:
        """Return an upper bound on the number of messages that `evaluate_speaker` requests from a speaker."""
        messages_per_target = _SAMPLES_PER_TARGET if should_sample else 1
        return int(self._target_probs.count_nonzero()) * messages_per_target

    def evaluate_speaker(self, speaker: Speaker, should_sample: bool = False) -> HumanEstimate:
        """Return the estimated `success` of `speaker`, its interval `ci95`, the `coverage` and the count of `rounds`.

        `success` and `ci95` are None if the coverage is outside `_MIN_COVERAGE` to `_MAX_COVERAGE`. If `should_sample`,
        the speaker samples its messages; otherwise it sends its best one.
        """
        rounds = self.rounds
        human_choices = torch.nn.functional.one_hot(rounds.require_choices(), rounds.context.size)  # [round, candidate]
        if is_human(speaker):
            # The recorded success needs no correction.
            baseline_success = gather_rows(human_choices, rounds.target).float()
            weights = torch.ones(len(rounds), 1)
            success_differences = torch.zeros_like(human_choices)
        else:
            human_message_probs, model_choices = self.score_recorded_messages()
            speaker_message_probs, success_by_target = self._play_all_targets(speaker.to(self.device), should_sample)
            baseline_success = (self._target_probs * success_by_target).sum(1)  # [round]
            weights = self._target_probs * speaker_message_probs / human_message_probs[:, None]  # [round, target]
            weights = weights.nan_to_num(0.0).clamp(max=_MAX_IMPORTANCE_WEIGHT)
            success_differences = human_choices - torch.nn.functional.one_hot(model_choices, rounds.context.size)

        round_weights = weights.sum(1)
        coverage = float(round_weights.mean())
        results: HumanEstimate = {"success": None, "ci95": None, "coverage": min(1.0, coverage), "rounds": len(rounds)}
        if _MIN_COVERAGE <= coverage <= _MAX_COVERAGE:
            weighted_differences = (weights * success_differences).sum(1)
            estimate = estimate_success(
                baseline_success.numpy(), weighted_differences.numpy(), round_weights.numpy(), self.clusters
            )
            return {**results, **estimate}
        return results

    def score_recorded_messages(self) -> tuple[Tensor, Tensor]:
        """Return two cached `[round]` tensors for the recorded messages.

        The first is the probability that a human sends the message, marginalized over targets. The second is the model
        listener's choice.
        """

        def score_batch(round_batch: RoundBatch) -> tuple[Tensor, Tensor]:
            messages = round_batch.recorded_messages
            log_probs = score_all_targets(self._model_speaker, round_batch.rounds.context, messages)[:, 0]
            return log_probs, round_batch.run_listener(self._model_listener, messages).choice

        if self._cached_recorded_scores is None:
            log_probs, choices = self._map_batches("hearing people", score_batch, self.rounds, self._model_speaker)
            message_probs = (self._target_probs * log_probs.double().exp()).sum(1)
            self._cached_recorded_scores = message_probs, choices
        return self._cached_recorded_scores

    def _play_all_targets(self, speaker: Speaker, should_sample: bool) -> tuple[Tensor, Tensor]:
        """Run `speaker` on every possible target of every round, and return two `[round, target]` tensors.

        The first is the probability that it sends the recorded message. The second is the model listener's success.
        """
        round_indices, targets = self._target_probs.nonzero(as_tuple=True)
        has_exact_probs = should_sample and isinstance(speaker, LSTMSpeaker)
        message_count = _SAMPLES_PER_TARGET if should_sample and not has_exact_probs else 1

        def play_batch(round_batch: RoundBatch) -> tuple[Tensor, Tensor]:
            messages = round_batch.run_speaker(speaker, should_sample, message_count)
            if has_exact_probs:
                message_probs = _compute_recorded_message_probs(round_batch, speaker)
            else:
                message_probs = _compute_recorded_message_frequencies(round_batch, messages)
            success = round_batch.run_listener(self._model_listener, messages).success
            return message_probs, success.view(-1, message_count).float().mean(1)

        expanded_rounds = replace(self.rounds[round_indices], target=targets)
        outputs = self._map_batches("speaking to people", play_batch, expanded_rounds, speaker, message_count)
        tables = torch.zeros(2, *self._target_probs.shape)  # [output, round, target]
        tables[:, round_indices, targets] = torch.stack(outputs)
        return tables[0], tables[1]

    def _map_batches(
        self,
        title: str,
        function: Callable[[RoundBatch], tuple],
        rounds: Rounds,
        speaker: Speaker,
        message_count: int = 1,
    ) -> list[Tensor]:
        """Apply `function` to batches of `rounds`, and return each of its outputs concatenated on the CPU.

        `title` labels the progress bar. `speaker` and its `message_count` per round determine the batch size.
        """
        with use_response_cache([speaker], {}):
            batch_outputs, _ = map_round_batches(
                lambda batch, dice: function(RoundBatch(self.game, batch, dice.fork("people"))),
                rounds,
                [speaker, self._model_listener],
                seed=self.seed,
                device=self.device,
                description=title,
                passes_per_round=message_count,
            )
        return [torch.cat(chunks).cpu() for chunks in zip(*batch_outputs, strict=True)]


def estimate_success(
    model_success: np.ndarray, weighted_differences: np.ndarray, weights: np.ndarray, clusters: np.ndarray
) -> RateEstimate:
    """Return the doubly robust estimate `success` and its interval `ci95`. All arguments are `[round]`.

    Args:
        model_success: the model listener's success with the speaker's messages.
        weighted_differences: human success minus the model listener's on the recorded message, times `weights`.
        weights: the importance weights.
        clusters: each round's cluster index.
    """
    model_rate = model_success.mean(dtype=float)
    mean_difference = weighted_differences.sum(dtype=float) / weights.sum(dtype=float)
    success = float(np.clip(model_rate + mean_difference, 0, 1))

    model_influences = (model_success - model_rate) / len(weights)
    difference_influences = (weighted_differences - mean_difference * weights) / weights.sum()
    influences = model_influences + difference_influences
    standard_error = None
    if clusters.max() > 0:
        standard_error = compute_standard_error(np.bincount(clusters, influences), np.bincount(clusters))
    effective_count = float(weights.sum() ** 2 / np.square(weights).sum())  # Kish's effective sample size
    return {"success": success, "ci95": compute_rate_interval(success, standard_error, effective_count)}


def _compute_recorded_message_probs(round_batch: RoundBatch, speaker: Speaker) -> Tensor:
    """Return the `[round]` probability that `speaker` samples the recorded message."""
    speaker_view = round_batch.speaker_view
    messages = round_batch.recorded_messages
    max_words = speaker.get_max_words(round_batch.game)
    log_probs = call_score(speaker, speaker_view.context, speaker_view.target, messages, max_words)
    return log_probs[:, 0].exp()


def _compute_recorded_message_frequencies(round_batch: RoundBatch, messages: Messages) -> Tensor:
    """Return the `[round]` fraction of each round's `messages` that equal the recorded message after tokenization."""
    tokenized = replace(round_batch.game.read(messages.texts()), written=None)
    tokenized = tokenized.rearrange_batch("(r m) 1 -> r 1 m", r=len(round_batch))
    match_mask = compute_message_match_mask(round_batch.recorded_messages, tokenized.to(messages.tokens.device))
    return match_mask.flatten(1).float().mean(1)


def _compute_target_probs(game: Game, rounds: Rounds) -> Tensor:
    """Return the `[round, candidate]` probability that each candidate is the target, given the context.

    It is uniform over the candidates that, as the target, would leave the round's condition unchanged.
    """
    recorded_conditions = game.classify_contexts(rounds.get_target_first_context())
    candidate_masks = []
    for candidate_index in range(rounds.context.size):
        retargeted_rounds = replace(rounds, target=torch.full_like(rounds.target, candidate_index))
        conditions = game.classify_contexts(retargeted_rounds.get_target_first_context())
        candidate_masks.append(conditions == recorded_conditions)
    is_possible = torch.from_numpy(np.stack(candidate_masks, 1))
    return is_possible / is_possible.sum(1, keepdim=True)
