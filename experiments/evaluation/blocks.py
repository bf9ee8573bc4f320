"""Plays one block of consecutive episodes, and produces its totals and its records for `episodes.jsonl`."""

import time
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refgame.agents.adapters import use_response_cache
from refgame.agents.base import iter_agent_modules
from refgame.agents.compatibility import get_out_of_vocabulary_mask
from refgame.agents.llm.chat import pop_usage_counts
from refgame.agents.rollout import PairHistories, RoundBatch
from refgame.experiments.metrics.success_counts import SuccessCounts
from refgame.games import Dice, Messages, Outcome
from refgame.games.records import build_outcome_columns, to_rounded_probabilities
from refgame.games.repeated import get_previous_target_mask
from refgame.games.rounds import gather_rows
from refgame.utils.checkpoint_store import NULL_CHECKPOINT_STORE, CheckpointStore
from refgame.utils.json_lines import serialize_json_lines
from refgame.utils.process_tuning import disable_garbage_collection

from .explain import compute_literal_log_probs, has_literal_base
from .plan import EvaluationPlan
from .schedule import ScheduleStep
from .totals import EvaluationTotals, MetricSums

CHECKPOINT_INTERVAL_SECONDS = 1.0
OutcomesBySpeaker = list[list[Outcome]]  # [speaker][listeners, then judges]


@dataclass
class BlockResult:
    """The totals of one block, and its records as JSON lines (empty if episodes are not recorded)."""

    totals: EvaluationTotals
    records: bytes


@dataclass
class _BlockState:
    """The progress of a block. In each step, every unfinished episode plays one round."""

    pair_histories: list[PairHistories]  # [speaker]; empty unless the games are repeated
    step_count: int = 0
    totals: EvaluationTotals | None = None
    round_indices: list[list[int]] = field(default_factory=list)  # [step][round], as `ScheduleStep.round_indices`
    records: list[list[bytes]] = field(default_factory=list)  # [step][speaker-listener pair], JSON lines

    def to_state_dict(self) -> dict[str, Any]:
        """Return the state in its checkpoint format."""
        assert self.totals
        return {
            "histories": [histories.get_histories() for histories in self.pair_histories],
            "step_count": self.step_count,
            "totals": self.totals.to_state_dict(),
            "numbers": self.round_indices,
            "lines": [[pair_records.decode() for pair_records in step_records] for step_records in self.records],
        }

    def load_state_dict(self, state_dict: dict[str, Any], is_clustered: bool) -> None:
        """Restore the output of `to_state_dict`. `is_clustered` is that of the `EvaluationPlan`."""
        for histories, stored_histories in zip(self.pair_histories, state_dict["histories"], strict=True):
            histories.set_histories(stored_histories)
        self.step_count = state_dict["step_count"]
        self.totals = EvaluationTotals.from_state_dict(state_dict["totals"], is_clustered)
        self.round_indices = state_dict["numbers"]
        self.records = [
            [pair_records.encode() for pair_records in step_records] for step_records in state_dict["lines"]
        ]


def play_block(
    plan: EvaluationPlan, episodes: range, checkpoint_store: CheckpointStore = NULL_CHECKPOINT_STORE
) -> BlockResult:
    """Play `episodes` of `plan`.

    A repeated game can take far longer than `CHECKPOINT_INTERVAL_SECONDS`. So unfinished games are saved in
    `checkpoint_store` at that interval, and a later call with the same `episodes` continues them.
    """
    start_time = checkpoint_time = time.perf_counter()
    pair_histories = []
    if plan.schedule.repetition_labels:
        pair_histories = [PairHistories(len(episodes), len(plan.listeners)) for _ in plan.speakers]
    state = _BlockState(pair_histories)
    checkpoint_name = get_checkpoint_name(episodes.start)
    checkpoint = checkpoint_store.load_state(checkpoint_name) if pair_histories else None
    if checkpoint and checkpoint["stop"] == episodes.stop:
        state.load_state_dict(checkpoint, plan.is_clustered)

    should_checkpoint = bool(pair_histories and checkpoint_store.directory)
    with use_response_cache(plan.agents, plan.response_cache):
        for step in islice(plan.schedule.iter_steps(episodes, plan.device), state.step_count, None):
            _play_step(plan, step, state)
            if should_checkpoint and time.perf_counter() - checkpoint_time > CHECKPOINT_INTERVAL_SECONDS:
                checkpoint_store.save_state(checkpoint_name, state.to_state_dict() | {"stop": episodes.stop})
                checkpoint_time = time.perf_counter()
    assert state.totals
    state.totals.episode_count = len(episodes)
    state.totals.elapsed_seconds = time.perf_counter() - start_time
    records = _merge_records(state.records, state.round_indices) if state.records else b""
    return BlockResult(state.totals, records)


def get_checkpoint_name(start_episode: int) -> str:
    """Return the checkpoint name for the unfinished games of the block that begins at `start_episode`."""
    return f"games-{start_episode}"


def find_unfinished_block(checkpoint_store: CheckpointStore, start_episode: int) -> range | None:
    """Return the episodes of the block that begins at `start_episode`, if `checkpoint_store` has its checkpoint."""
    checkpoint = checkpoint_store.load_state(get_checkpoint_name(start_episode))
    return range(start_episode, checkpoint["stop"]) if checkpoint else None


def _play_step(plan: EvaluationPlan, step: ScheduleStep, state: _BlockState) -> None:
    """Play the rounds of `step` with every speaker, and add their totals and records to `state`."""
    outcomes_by_speaker = []
    for speaker_index, (speaker, noise) in enumerate(zip(plan.speakers.values(), plan.speaker_noises, strict=True)):
        round_batch = RoundBatch(plan.game, step.rounds, step.dice, noise)
        if state.pair_histories:
            outcomes = state.pair_histories[speaker_index].play_next_round(
                round_batch, step.episode_indices, speaker, plan.listeners_and_judges, plan.should_sample
            )
        else:
            outcomes = round_batch.play_round(speaker, plan.listeners_and_judges, plan.should_sample)
        outcomes_by_speaker.append(outcomes)
    step_totals = _compute_step_totals(plan, step, outcomes_by_speaker)
    state.totals = state.totals + step_totals if state.totals else step_totals
    state.step_count += 1
    if plan.should_record_episodes:
        state.round_indices.append(step.round_indices.tolist())
        with disable_garbage_collection():
            state.records.append(_serialize_records(plan, step, outcomes_by_speaker))


def _compute_step_totals(
    plan: EvaluationPlan, step: ScheduleStep, outcomes_by_speaker: OutcomesBySpeaker
) -> EvaluationTotals:
    """Return the success counts, metric sums and language sample of one `step`."""
    rounds = step.rounds
    repetition_indices, offsets = plan.schedule.get_repetitions_and_offsets(step.round_indices)
    success = _build_success_matrix(plan, outcomes_by_speaker, offsets, step.dice)  # [round, column]
    metric_sums = _compute_metric_sums(plan, outcomes_by_speaker, success, repetition_indices)
    cluster_labels, duplicate_counts = plan.get_cluster_labels(rounds, step.round_indices)
    success_counts = SuccessCounts.from_outcomes(
        success, rounds.condition.cpu().numpy(), rounds.conditions, cluster_labels, duplicate_counts, plan.is_clustered
    )

    sample_rows = np.flatnonzero(np.isin(step.round_indices, plan.language_sample_indices))
    sample_row_tensor = torch.from_numpy(sample_rows)
    sample_texts = [
        _get_sent_messages(outcomes)[sample_row_tensor.to(plan.device)].texts() for outcomes in outcomes_by_speaker
    ]
    sample_targets = gather_rows(rounds.context.features, rounds.target)[sample_row_tensor].cpu()
    return EvaluationTotals(success_counts, metric_sums, step.round_indices[sample_rows], sample_texts, sample_targets)


def _build_success_matrix(
    plan: EvaluationPlan, outcomes_by_speaker: OutcomesBySpeaker, offsets: np.ndarray, dice: Dice
) -> np.ndarray:
    """Return success as `[round, column]`, in the order of `get_column_index` and `get_elimination_column_index`."""
    columns = [outcome.success for outcomes in outcomes_by_speaker for outcome in outcomes]
    if plan.schedule.can_eliminate_targets:
        for outcomes in outcomes_by_speaker:
            listener_outcomes = outcomes[: len(plan.listeners)]
            columns += [_compute_elimination_success(plan, outcome, offsets, dice) for outcome in listener_outcomes]
    return torch.stack(columns, 1).cpu().numpy()


def _compute_elimination_success(plan: EvaluationPlan, outcome: Outcome, offsets: np.ndarray, dice: Dice) -> Tensor:
    """Return `[round]` success if the listener excludes the candidates that were already targets in this repetition.

    `offsets [round]` are the numbers of earlier rounds in the repetition. An excluded choice is replaced by the most
    probable remaining candidate.
    """
    is_eliminated = get_previous_target_mask(plan.game, outcome.rounds.context, offsets)  # [round, candidate]
    scores = outcome.log_probs.nan_to_num(neginf=-1e30).masked_fill(is_eliminated, -torch.inf)
    fallback_choice = dice.fork("ruling out").sample_argmax(scores)
    choice = fallback_choice.where(gather_rows(is_eliminated, outcome.choice), outcome.choice)
    return choice == outcome.rounds.target


def _compute_metric_sums(
    plan: EvaluationPlan, outcomes_by_speaker: OutcomesBySpeaker, success: np.ndarray, repetition_indices: np.ndarray
) -> MetricSums:
    """Return the sums of one step, from its outcomes and their `success [round, column]`."""
    sums_by_speaker = [_compute_speaker_sums(plan, outcomes, repetition_indices) for outcomes in outcomes_by_speaker]
    metric_sums = {name: np.array([sums[name] for sums in sums_by_speaker], dtype=float) for name in sums_by_speaker[0]}
    if repetition_count := len(plan.schedule.repetition_labels):
        columns = (*success.T, np.ones(len(success)))  # the last column counts the rounds
        column_sums = [np.bincount(repetition_indices, column, repetition_count) for column in columns]
        metric_sums["by_repetition"] = np.stack(column_sums, 1)
    if plan.has_chat_model:
        agents = (*plan.speakers.values(), *plan.listeners.values())
        metric_sums["usage"] = np.array([pop_usage_counts(agent) for agent in agents])
    return MetricSums(**metric_sums)


def _compute_speaker_sums(
    plan: EvaluationPlan, outcomes: list[Outcome], repetition_indices: np.ndarray
) -> dict[str, Any]:
    """Return one speaker's row of each per-speaker field of `MetricSums`, from its `outcomes [listener or judge]`."""
    messages = outcomes[0].messages
    rounds = outcomes[0].rounds
    unknown_counts_by_vocabulary = {
        vocabulary: int(get_out_of_vocabulary_mask(messages, vocabulary).sum()) if vocabulary else 0
        for vocabulary in set(plan.listener_vocabularies)
    }
    word_counts = messages.lengths[:, 0].cpu().numpy()
    sums = {
        "unknown": [unknown_counts_by_vocabulary[vocabulary] for vocabulary in plan.listener_vocabularies],
        "surprisal": [-float(gather_rows(outcome.log_probs, rounds.target).double().sum()) for outcome in outcomes],
        "guessed": [0 if outcome.is_guess is None else int(outcome.is_guess.sum()) for outcome in outcomes],
        "cut": _get_sent_messages(outcomes).count_truncated(),
        "words": np.bincount(repetition_indices, word_counts, len(plan.schedule.repetition_labels)),
    }
    if any(module.can_leak_names for module in iter_agent_modules(*plan.speakers.values())):
        candidate_names = plan.game.names(rounds.context)
        sent_texts = _get_sent_messages(outcomes).texts()
        sums["leaks"] = sum(map(plan.game.renderer.has_identifier_leak, sent_texts, candidate_names, strict=True))
    return sums


def _serialize_records(plan: EvaluationPlan, step: ScheduleStep, outcomes_by_speaker: OutcomesBySpeaker) -> list[bytes]:
    """Return the JSON lines of `step`, one line a round, for each speaker-listener pair."""
    records_by_pair = []
    for speaker_name, outcomes in zip(plan.speakers, outcomes_by_speaker, strict=True):
        texts = outcomes[0].messages.texts()
        speaker_columns: dict[str, Any] = {}
        if plan.noise_probability:
            speaker_columns["sent"] = _get_sent_messages(outcomes).texts()
        if plan.judges:
            judge_outcomes = outcomes[len(plan.listeners) :]
            is_judge_wrong = ~torch.stack([outcome.success for outcome in judge_outcomes], 1)  # [round, judge]
            speaker_columns["judges_wrong"] = [list(compress(plan.judges, row)) for row in is_judge_wrong.tolist()]
        for (listener_name, listener), outcome in zip(plan.listeners.items(), outcomes, strict=False):
            columns = build_outcome_columns(plan.game, outcome, texts) | speaker_columns
            if len(plan.speakers) * len(plan.listeners) > 1:
                columns["pair"] = [(speaker_name, listener_name)] * len(texts)
            if has_literal_base(listener):
                round_batch = RoundBatch(plan.game, outcome.rounds, step.dice)
                literal_log_probs = compute_literal_log_probs(listener, round_batch, outcome.messages)
                columns["literal"] = to_rounded_probabilities(literal_log_probs)
            records_by_pair.append(serialize_json_lines(columns))
    return records_by_pair


def _merge_records(records: list[list[bytes]], round_indices: list[list[int]]) -> bytes:
    """Concatenate the lines of `records [step][pair]`, sorted by `round_indices [step][round]` and then by pair."""
    if len(records) == len(records[0]) == 1:
        return records[0][0]
    lines_by_round: list[tuple[bytes, ...]] = []  # [round][pair]
    for step_records in records:
        lines_by_pair = [pair_records.splitlines(keepends=True) for pair_records in step_records]
        lines_by_round += zip(*lines_by_pair, strict=True)
    sort_order = np.concatenate(round_indices).argsort()
    return b"".join(line for index in sort_order for line in lines_by_round[index])


def _get_sent_messages(outcomes: list[Outcome]) -> Messages:
    """Return the messages of one speaker's `outcomes` before channel noise."""
    return outcomes[0].sent or outcomes[0].messages
