"""`EvaluationPlan`: the speakers, listeners and judges of an evaluation, and the episodes that they play."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from refgame.agents import Listener, Speaker
from refgame.agents.compatibility import find_known_words
from refgame.agents.judges import select_judges
from refgame.agents.llm.base import find_prompted_agents
from refgame.agents.llm.chat import find_chat_agents
from refgame.agents.loading import make_noise
from refgame.agents.rollout import compute_batch_size
from refgame.experiments.metrics.clusters import (
    MIN_CLUSTER_COUNT,
    ROUND_GROUP_COUNT,
    RoundClusters,
    find_clusters,
    select_cluster_unit,
)
from refgame.experiments.metrics.language import LANGUAGE_SAMPLE_SIZE
from refgame.games import Dice, Game, InputError, Rounds
from refgame.games.checker import check_determinism
from refgame.utils.devices import resolve_device

from .assignment import AgentAssignment, assign_agents
from .chat_budget import count_requests, count_round_requests, get_default_episode_count
from .human_estimate import HumanSuccessEstimator
from .schedule import build_schedule
from .settings import (
    DEFAULT_EPISODE_COUNT,
    DEFAULT_REPEATED_GAME_COUNT,
    CrossplaySettings,
    EvaluationSettings,
    is_human,
)

_MAX_BLOCK_CHARACTERS = 2**22  # of recorded messages, each counted at the length of the longest
# Repeated games are written to episodes.jsonl only when their whole block has ended. Without checkpoints inside a
# block, it is small, so that an interruption loses little. With them it is larger, and so faster, but a run still has
# several blocks.
_SMALL_REPEATED_BLOCK_ROUND_COUNT = 1500
_LARGE_REPEATED_BLOCK_ROUND_COUNT = 2**15
_MIN_REPEATED_BLOCK_COUNT = 4


@dataclass
class EvaluationPlan:
    """The agents and episodes of one evaluation. Every listener and judge receives every speaker's messages."""

    game: Game
    speakers: dict[str, Speaker]
    listeners: dict[str, Listener]
    episode_count: int
    recorded_rounds: Rounds | None = None  # played in order; None if the game samples the rounds
    judges: dict[str, Listener] = field(default_factory=dict)
    seed: int = 0
    should_sample: bool = False  # True for `decoding=sample`
    repetition_count: int | None = None
    noise_probability: float = 0.0
    notes: list[str] = field(default_factory=list)  # from `AgentAssignment.notes`
    excluded_judges: dict[str, str] = field(default_factory=dict)  # name -> reason
    has_explicit_judges: bool = False  # if True, no judge is excluded for out-of-vocabulary messages
    human_estimator: HumanSuccessEstimator | None = None  # set by `people=true`
    should_record_episodes: bool = False
    device: torch.device = torch.device("cpu")
    response_cache: dict[tuple, Any] = field(default_factory=dict)  # responses of agents behind an `AgentAdapter`
    min_cluster_count: int = MIN_CLUSTER_COUNT  # a resumed run keeps the value that it started with

    def __post_init__(self) -> None:
        if self.repetition_count and self.recorded_rounds:
            raise InputError("repetitions needs rounds that the game samples; a table has a repetition column instead")
        self.schedule = build_schedule(
            self.game, self.recorded_rounds, self.episode_count, self.repetition_count, self.seed
        )
        self.episode_count = self.schedule.episode_count
        self.round_count = self.schedule.round_count
        self.speaker_noises = [
            make_noise(speaker, self.game, self.noise_probability, self.recorded_rounds)
            for speaker in self.speakers.values()
        ]
        self.listeners_and_judges = [*self.listeners.values(), *self.judges.values()]
        # The words that each listener or judge knows; empty if its vocabulary cannot be determined.
        self.listener_vocabularies = [
            frozenset(find_known_words(listener, self.game, self.recorded_rounds) or ())
            for listener in self.listeners_and_judges
        ]
        # The rounds whose messages are kept in memory for the language metrics.
        sample_size = min(self.round_count, LANGUAGE_SAMPLE_SIZE)
        rng = np.random.default_rng(self.seed)
        self.language_sample_indices = rng.choice(self.round_count, sample_size, replace=False)
        example_count = 1 if self.recorded_rounds else 256
        self.example_rounds = self.sample_rounds(range(example_count))[0]

    @classmethod
    def from_settings(
        cls, game: Game, settings: EvaluationSettings, judges: dict[str, Listener] | None = None
    ) -> EvaluationPlan:
        """Load the agents and rounds that `settings` specify for `game`. `judges` replaces the game's judges."""
        assignment = assign_agents(game, settings, isinstance(settings, CrossplaySettings), settings.episodes)
        rounds = assignment.rounds
        episode_count = _resolve_episode_count(assignment, settings)

        human_estimator = None
        if settings.people:
            device = resolve_device("cpu" if settings.workers else settings.device)
            has_language_model = bool(find_prompted_agents(*assignment.speakers.values()))
            max_rounds = episode_count if has_language_model else None
            human_estimator = HumanSuccessEstimator.from_settings(game, rounds, settings, device, max_rounds)
        if not game.is_deterministic and not rounds:
            check_determinism(game, 16)

        has_explicit_judges = judges is not None
        excluded_judges: dict[str, str] = {}
        if settings.judges and not has_explicit_judges:
            judges, excluded_judges = select_judges(game, rounds)
        return cls(
            game=game,
            speakers=assignment.speakers,
            listeners=assignment.listeners,
            episode_count=episode_count,
            recorded_rounds=rounds,
            judges=judges or {},
            seed=settings.seed,
            should_sample=settings.decoding == "sample",
            repetition_count=settings.repetitions,
            noise_probability=settings.noise,
            notes=assignment.notes,
            excluded_judges=excluded_judges,
            has_explicit_judges=has_explicit_judges,
            human_estimator=human_estimator,
        )

    @property
    def agents(self) -> list[Speaker | Listener]:
        """The speakers, listeners and judges, in that order."""
        return [*self.speakers.values(), *self.listeners_and_judges]

    @cached_property
    def has_chat_model(self) -> bool:
        """Whether any agent sends requests to a chat model."""
        return any(map(find_chat_agents, self.agents))

    def count_chat_requests(self, episode_count: int) -> int:
        """Return an upper bound on the requests to chat models for `episode_count` episodes and `people=true`."""
        context_size = (self.recorded_rounds or self.example_rounds).context.size
        round_count = min(self.round_count, episode_count * self.schedule.max_episode_length)
        requests_per_round = count_round_requests(self.speakers.values(), self.listeners_and_judges, context_size)
        request_count = round_count * requests_per_round
        if self.human_estimator:
            message_count = self.human_estimator.count_messages(self.should_sample)
            request_count += message_count * count_requests(self.speakers.values(), context_size)
        return request_count

    @cached_property
    def clusters(self) -> RoundClusters | None:
        """The clusters of the recorded rounds; None if the game samples the rounds."""
        if not self.recorded_rounds:
            return None
        is_message_replay = all(map(is_human, self.speakers.values()))
        is_choice_replay = any(map(is_human, self.listeners.values()))
        return find_clusters(
            self.game, self.recorded_rounds, is_message_replay, is_choice_replay, self.min_cluster_count
        )

    @cached_property
    def cluster_unit_and_notes(self) -> tuple[str, list[str]]:
        """The unit that confidence intervals treat as independent, such as "games", and notes on the intervals."""
        if self.clusters:
            return self.clusters.unit, self.clusters.notes
        cluster_counts = {}
        cluster_ids = self.game.get_cluster_ids(self.example_rounds)
        if cluster_ids is not None:
            cluster_counts[self.game.cluster_unit] = len(np.unique(cluster_ids))
        if self.repetition_count:
            cluster_counts["games"] = self.episode_count
        return select_cluster_unit(cluster_counts, self.min_cluster_count)

    @property
    def is_clustered(self) -> bool:
        """Whether confidence intervals are over clusters of rounds rather than independent rounds."""
        return self.cluster_unit_and_notes[0] != "rounds"

    def get_cluster_labels(self, rounds: Rounds, round_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the cluster labels and duplicate counts of `rounds`, whose indices in this plan are `round_indices`.

        Both are as in `RoundClusters`. The duplicate counts are None if the game samples the rounds.
        """
        if self.clusters:
            return self.clusters.labels[round_indices], self.clusters.duplicate_counts[round_indices]
        cluster_unit, _ = self.cluster_unit_and_notes
        if cluster_unit == "rounds":
            return round_indices[:, None] % ROUND_GROUP_COUNT, None
        if cluster_unit == "games":
            game_indices = round_indices[:, None] // self.schedule.max_episode_length
            return game_indices % ROUND_GROUP_COUNT, None
        return np.asarray(self.game.get_cluster_ids(rounds)), None

    def get_column_index(self, speaker_index: int, listener_index: int) -> int:
        """Return the `SuccessCounts` column of a pair. `listener_index` indexes `listeners_and_judges`."""
        return speaker_index * len(self.listeners_and_judges) + listener_index

    def get_elimination_column_index(self, speaker_index: int, listener_index: int) -> int:
        """Return the column of a pair's success when previous targets are eliminated. These follow all the others."""
        first_column = self.get_column_index(len(self.speakers), 0)
        return first_column + speaker_index * len(self.listeners) + listener_index

    def to(self, device: torch.device) -> EvaluationPlan:
        """Move all agents to `device` in place, and return `self`."""
        self.device = device
        for agent in self.agents:
            agent.to(device)
        return self

    def get_max_block_size(self, device: torch.device, has_checkpoints: bool = False) -> int:
        """Return the largest number of episodes in a block on `device`. `has_checkpoints` is as in `BatchScheduler`.

        The block size does not affect the results, since each episode has its own random stream.
        """
        pair_count = len(self.speakers) * len(self.listeners)
        batch_size = compute_batch_size(self.agents, self.example_rounds.context, device)
        block_size = batch_size // (1 + pair_count // 8)  # each pair adds a record to every round
        if self.recorded_rounds and self.recorded_rounds.said is not None:
            max_message_length = max(map(len, self.recorded_rounds.said))
            block_size = min(block_size, _MAX_BLOCK_CHARACTERS // max(1, max_message_length))
        max_episode_length = self.schedule.max_episode_length
        if max_episode_length > 1:
            max_round_count = _SMALL_REPEATED_BLOCK_ROUND_COUNT
            if has_checkpoints:
                large_count = min(self.round_count // _MIN_REPEATED_BLOCK_COUNT, _LARGE_REPEATED_BLOCK_ROUND_COUNT)
                max_round_count = max(max_round_count, large_count)
            block_size = min(block_size, max_round_count // max_episode_length)
        return max(1, block_size)

    def sample_rounds(self, episodes: range | torch.Tensor) -> tuple[Rounds, Dice]:
        """Return the rounds and random streams for the indices `episodes`, on this plan's device."""
        return self.schedule.sample_rounds(episodes, self.device)


def _resolve_episode_count(assignment: AgentAssignment, settings: EvaluationSettings) -> int:
    """Return the number of recorded rounds, or else `settings.episodes`, or else the default for these agents."""
    if assignment.rounds:
        return len(assignment.rounds)
    if settings.episodes:
        return settings.episodes
    context_size = assignment.game.context_size
    requests_per_round = count_round_requests(assignment.speakers.values(), assignment.listeners.values(), context_size)
    if requests_per_round:
        rounds_per_episode = settings.repetitions * context_size if settings.repetitions else 1
        return get_default_episode_count(requests_per_round, rounds_per_episode)
    return DEFAULT_REPEATED_GAME_COUNT if settings.repetitions else DEFAULT_EPISODE_COUNT
