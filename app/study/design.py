"""The experimental design of a study: each participant's rounds and partner agents. It holds no participant state."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from refgame.agents.base import Speaker, is_deterministic
from refgame.agents.rollout import RoundBatch
from refgame.experiments.evaluation.assignment import assign_agents
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.evaluation.settings import is_human
from refgame.experiments.fingerprints import compute_design_fingerprint
from refgame.games import Dice, Game, InputError, Rounds
from refgame.games.records import Record
from refgame.games.repeated import build_history_from_records, build_turn_rounds, find_pair_start_indices, is_repeated
from refgame.games.sampler import RoundSampler

from .session_store import ParticipantSession
from .settings import StudySettings

_PRACTICE_SEED_OFFSET = 1_000_003  # added to the study's seed
_BATCH_SIZE = 20  # rounds; sampling and describing that many takes little longer than one
# Source column -> record key. A record's own `game` and `speaker` identify the session and the agent.
_RECORD_KEYS_BY_SOURCE_COLUMN = {"round": "round", "game": "source_game", "speaker": "source_speaker"}


@dataclass(frozen=True)
class TrialBatch:
    """Rounds that were sampled together, with a cache of each speaker's messages for them."""

    round_batch: RoundBatch
    messages_by_speaker: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """One round of one participant."""

    batch: TrialBatch
    index_in_batch: int
    speaker_round: RoundBatch  # the input of a speaker agent
    participant_round: RoundBatch  # the same round, with the candidates shuffled for this participant
    agent_name: str  # of the participant's partner
    record_ids: dict[str, Any]  # the identifying fields of the trial's record
    stimulus_id: str | None  # set if all participants with this round and agent must receive the same message


class StudyDesign:
    """Assigns rounds and partner agents to participants.

    A *list* is the sequence of rounds that one participant plays; `row_ranges` has the row indices of each. An *order*
    is a counterbalancing condition: a list combined with one rotation of the partner agents. Orders count from 1.
    """

    def __init__(self, game: Game, settings: StudySettings) -> None:
        assignment = assign_agents(game, settings)
        recorded_rounds = assignment.rounds
        if recorded_rounds and settings.rounds is None and not is_repeated(recorded_rounds):
            recorded_rounds = recorded_rounds[: settings.episodes]  # a corpus is too long to play in full
        self.game = game
        self.settings = settings
        self.notes = assignment.notes
        self.source_columns = recorded_rounds.source if recorded_rounds else {}
        self.partners_by_participant_role = {"listener": assignment.speakers, "speaker": assignment.listeners}
        self.has_shared_stimuli = settings.stimuli == "same" if settings.stimuli else recorded_rounds is not None
        rounds_without_source = None if recorded_rounds is None else replace(recorded_rounds, source={})
        self.round_sampler = RoundSampler(game, rounds_without_source)
        self.row_count = _count_rows(game, settings, recorded_rounds)
        self.row_ranges = _split_rows_into_lists(self.row_count, recorded_rounds)

        plan = EvaluationPlan(
            game,
            assignment.speakers,
            assignment.listeners,
            self.row_count,
            recorded_rounds,
            seed=settings.seed,
            should_sample=settings.decoding == "sample",
            repetition_count=settings.repetitions,
        )
        self.schedule = plan.schedule
        self.is_repeated = bool(plan.schedule.repetition_labels)
        self.fingerprint = compute_design_fingerprint(plan, self.has_shared_stimuli)
        self._get_cached_batches = lru_cache(maxsize=1024)(self._sample_batches)
        self._validate_candidates(recorded_rounds)

    @classmethod
    def build_practice_design(cls, game: Game, settings: StudySettings) -> StudyDesign | None:
        """Return the design of `settings.practice`, or None without it. All participants get the same single rounds."""
        practice = str(settings.practice or 0)
        if practice == "0":
            return None
        practice_settings = replace(
            settings, rounds=practice, corpus=None, keep_excluded=False, repetitions=None, stimuli="same"
        )
        is_round_count = practice.lstrip("-").isdecimal()
        if is_round_count:
            if int(practice) < 0 or any(map(is_human, settings.agent_specs)):
                raise InputError(
                    f"practice={practice} must be a table of rounds or, without speaker=human, a non-negative integer"
                )
            practice_settings = replace(practice_settings, rounds=None, episodes=int(practice))
        return cls(game, replace(practice_settings, seed=settings.seed + _PRACTICE_SEED_OFFSET))

    def count_orders(self, participant_role: str) -> int:
        """Return the number of counterbalancing orders for participants in `participant_role`."""
        return len(self.row_ranges) * len(self.partners_by_participant_role[participant_role])

    def get_row_indices(self, session: ParticipantSession) -> range:
        """Return the row indices of the list that `session` plays."""
        return self.row_ranges[(session.order - 1) % len(self.row_ranges)]

    def build_trial(self, session: ParticipantSession, previous_records: list[Record]) -> Trial:
        """Return the trial of `session` that follows its `previous_records` in this design."""
        row_index = self.get_row_indices(session)[len(previous_records)]
        participant_label = f"{session.seat} {session.number}"  # hashed into the participant's random streams
        first_row_index = row_index - row_index % _BATCH_SIZE
        fork_label = "" if self.has_shared_stimuli else participant_label
        batch, index_in_batch = self._get_cached_batches(first_row_index, fork_label)[row_index]

        speaker_round = batch.round_batch[index_in_batch : index_in_batch + 1]
        if self.is_repeated:
            speaker_round = speaker_round.with_history(build_history_from_records(previous_records))
        shuffled_rounds = speaker_round.rounds.shuffle_candidates(speaker_round.dice.fork(participant_label))
        agent_name = self._select_partner_name(session, row_index)
        has_shared_message = self.has_shared_stimuli and not self.is_repeated
        return Trial(
            batch=batch,
            index_in_batch=index_in_batch,
            speaker_round=speaker_round,
            participant_round=replace(speaker_round, rounds=shuffled_rounds),
            agent_name=agent_name,
            record_ids=self._build_record_ids(row_index, trial_number=len(previous_records) + 1),
            stimulus_id=f"{row_index} {agent_name}" if has_shared_message else None,
        )

    def generate_message(self, trial: Trial, speaker: Speaker) -> str:
        """Return the message of `speaker` for `trial`.

        The messages of the whole batch are generated at once and cached, unless they depend on the history or come
        from a user's agent, whose calls may be slow or cost money.
        """
        should_sample = self.settings.decoding == "sample"
        if self.is_repeated or not is_deterministic(speaker):
            return trial.speaker_round.run_speaker(speaker, should_sample).texts()[0]
        cache = trial.batch.messages_by_speaker
        if trial.agent_name not in cache:
            cache[trial.agent_name] = trial.batch.round_batch.run_speaker(speaker, should_sample).texts()
        return cache[trial.agent_name][trial.index_in_batch]

    def _validate_candidates(self, recorded_rounds: Rounds | None) -> None:
        """Load the candidates of `recorded_rounds`, or else of the first batch, so that a bad one fails at startup."""
        first_batch, _ = self._get_cached_batches(0, "")[0]
        rounds = recorded_rounds or first_batch.round_batch.rounds
        candidate_names = {name for context_names in self.game.names(rounds.context) for name in context_names}
        for name in candidate_names:
            self.game.renderer.get_agent_input(name)

    def _sample_batches(self, first_row_index: int, fork_label: str) -> dict[int, tuple[TrialBatch, int]]:
        """Sample up to `_BATCH_SIZE` rounds from `first_row_index`. Return each row's batch and its index in it.

        There is one batch for each context size. With an empty `fork_label` the random streams are those of
        `task=play`, which can therefore preview the study's messages.
        """
        row_indices = torch.arange(first_row_index, min(first_row_index + _BATCH_SIZE, self.row_count))
        # With `repetitions`, all rows are turns of episode 0.
        episode_indices = torch.zeros_like(row_indices) if self.settings.repetitions else row_indices
        dice = Dice.for_episodes(self.settings.seed, episode_indices)
        if fork_label:
            dice = dice.fork(fork_label)
        rounds = self.round_sampler.sample_rounds(dice, row_indices)
        if self.settings.repetitions:
            rounds, dice = build_turn_rounds(self.game, rounds, dice, row_indices)

        batches_by_row = {}
        for indices, same_size_rounds in rounds.even_parts():
            batch = TrialBatch(RoundBatch(self.game, same_size_rounds, dice[indices]))
            for index_in_batch, row_index in enumerate(row_indices[indices].tolist()):
                batches_by_row[row_index] = (batch, index_in_batch)
        return batches_by_row

    def _select_partner_name(self, session: ParticipantSession, row_index: int) -> str:
        """Return the name of the agent that `session` plays with in row `row_index`.

        With N agents, each block of N rows has every agent once, in random order. The session's order rotates that
        assignment, so over all orders each row is paired with every agent. A repeated game keeps one agent.
        """
        agent_names = list(self.partners_by_participant_role[session.seat])
        rotation = (session.order - 1) // len(self.row_ranges)
        block_index, index_in_block = divmod(0 if self.is_repeated else row_index, len(agent_names))
        dice = Dice.for_episodes(self.settings.seed, range(block_index, block_index + 1)).fork("speakers")
        permutation = dice.sample_permutation(len(agent_names))[0]
        return agent_names[(int(permutation[index_in_block]) + rotation) % len(agent_names)]

    def _build_record_ids(self, row_index: int, trial_number: int) -> dict[str, Any]:
        """Return the record fields that identify row `row_index`, played as trial `trial_number` (from 1)."""
        record_ids: dict[str, Any] = {"trial": trial_number, "round": trial_number}
        for column_name, record_key in _RECORD_KEYS_BY_SOURCE_COLUMN.items():
            if column_name in self.source_columns:
                record_ids[record_key] = str(self.source_columns[column_name][row_index])
        if self.is_repeated:
            [repetition_index], _ = self.schedule.get_repetitions_and_offsets(np.array([row_index]))
            record_ids["repetition"] = int(self.schedule.repetition_labels[repetition_index])
        return record_ids


def _count_rows(game: Game, settings: StudySettings, recorded_rounds: Rounds | None) -> int:
    """Return the total number of rounds in all lists."""
    if recorded_rounds:
        return len(recorded_rounds)
    if settings.repetitions:
        return settings.repetitions * game.context_size
    return settings.episodes


def _split_rows_into_lists(row_count: int, recorded_rounds: Rounds | None) -> list[range]:
    """Return a range of rows for each pair's game if `recorded_rounds` are repeated games, else one range of all."""
    if not recorded_rounds or not is_repeated(recorded_rounds):
        return [range(row_count)]
    start_indices = find_pair_start_indices(recorded_rounds).tolist()
    stop_indices = [*start_indices[1:], row_count]
    return list(map(range, start_indices, stop_indices, strict=True))
