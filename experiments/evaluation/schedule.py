"""Maps episodes to the rounds that they play, in order. An episode is a single round, or one pair's repeated game."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from refgame.games import Dice, Game, Rounds
from refgame.games.repeated import build_turn_rounds, find_pair_start_indices, is_repeated
from refgame.games.sampler import RoundSampler


@dataclass(frozen=True)
class ScheduleStep:
    """Rounds that are played as one batch. They have the same context size, and each is from a different episode."""

    rounds: Rounds
    dice: Dice
    episode_indices: np.ndarray  # [round], relative to the start of the block
    round_indices: np.ndarray  # [round], among all rounds of the evaluation


@dataclass
class EpisodeSchedule:
    """A schedule in which every episode is a single round. The subclasses schedule repeated games."""

    round_sampler: RoundSampler
    episode_count: int
    seed: int
    repetition_labels: tuple[str, ...] = ()  # empty unless the games are repeated
    can_eliminate_targets = False  # True if no candidate is the target twice in one repetition

    @property
    def round_count(self) -> int:
        """The number of rounds in all episodes."""
        return self.episode_count

    @property
    def max_episode_length(self) -> int:
        """The number of rounds in the longest episode."""
        return 1

    def sample_rounds(self, indices: range | torch.Tensor, device: torch.device) -> tuple[Rounds, Dice]:
        """Return the rounds at `indices` of the round sampler and their random streams, on `device`."""
        if isinstance(indices, range):
            indices = torch.arange(indices.start, indices.stop)
        dice = Dice.for_episodes(self.seed, indices, device)
        return self.round_sampler.sample_rounds(dice, indices), dice

    def iter_steps(self, episodes: range, device: torch.device) -> Iterator[ScheduleStep]:
        """Yield the steps that play `episodes` on `device`, with each episode's rounds in order."""
        round_indices = np.arange(episodes.start, episodes.stop)
        yield from self._iter_steps_by_context_size(np.arange(len(episodes)), round_indices, device)

    def get_repetitions_and_offsets(self, round_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return for each of `round_indices` its index in `repetition_labels`, and its offset in that repetition."""
        return np.zeros_like(round_indices), np.zeros_like(round_indices)

    def _iter_steps_by_context_size(
        self, episode_indices: np.ndarray, round_indices: np.ndarray, device: torch.device
    ) -> Iterator[ScheduleStep]:
        """Yield the rounds at `round_indices` as one step for each context size."""
        rounds, dice = self.sample_rounds(torch.from_numpy(round_indices), device)
        for rows, group_rounds in rounds.even_parts():
            row_array = rows.cpu().numpy()
            yield ScheduleStep(group_rounds, dice[rows], episode_indices[row_array], round_indices[row_array])


class SampledGameSchedule(EpisodeSchedule):
    """Repeated games on sampled contexts. In each repetition, every candidate is the target once."""

    can_eliminate_targets = True

    @property
    def round_count(self) -> int:
        return self.episode_count * self.max_episode_length

    @property
    def max_episode_length(self) -> int:
        return len(self.repetition_labels) * self.round_sampler.game.context_size

    def iter_steps(self, episodes: range, device: torch.device) -> Iterator[ScheduleStep]:
        """Yield one step for each turn, in which all of `episodes` play one round."""
        game = self.round_sampler.game
        game_indices = np.arange(episodes.start, episodes.stop)
        game_count = len(game_indices)
        initial_rounds, game_dice = self.sample_rounds(episodes, device)
        for turn in range(self.max_episode_length):
            rounds, dice = build_turn_rounds(game, initial_rounds, game_dice, torch.full([game_count], turn))
            source = {
                "game": game_indices,
                "round": np.full(game_count, turn + 1),
                "repetition": np.full(game_count, turn // game.context_size + 1),
            }
            round_indices = game_indices * self.max_episode_length + turn
            yield ScheduleStep(replace(rounds, source=source), dice, game_indices - episodes.start, round_indices)

    def get_repetitions_and_offsets(self, round_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute both from the turn number, since every repetition has `context_size` rounds."""
        return np.divmod(round_indices % self.max_episode_length, self.round_sampler.game.context_size)


class RecordedGameSchedule(EpisodeSchedule):
    """Repeated games that are replayed from `recorded_rounds`. Episodes can differ in length."""

    def __init__(self, game: Game, recorded_rounds: Rounds, seed: int) -> None:
        round_count = len(recorded_rounds)
        self.start_indices = find_pair_start_indices(recorded_rounds)  # [episode]
        self.episode_lengths = np.diff(self.start_indices, append=round_count)
        repetition_numbers, self._repetition_indices = np.unique(
            recorded_rounds.source["repetition"].astype(int), return_inverse=True
        )
        repetition_labels = tuple(map(str, repetition_numbers))
        super().__init__(RoundSampler(game, recorded_rounds), len(self.start_indices), seed, repetition_labels)

        # A repetition starts with each new pair, and wherever the repetition number changes.
        boundaries = np.union1d(self.start_indices, 1 + np.flatnonzero(np.diff(self._repetition_indices)))
        # [round]: the index of the first round of its repetition
        self._repetition_starts = np.repeat(boundaries, np.diff(boundaries, append=round_count))
        target_context = recorded_rounds.get_target_first_context().take_first_candidates(1)
        target_names = [names[0] for names in game.names(target_context)]
        unique_targets = set(zip(self._repetition_starts.tolist(), target_names, strict=True))
        self.can_eliminate_targets = len(unique_targets) == round_count

    @property
    def round_count(self) -> int:
        return len(self._repetition_starts)

    @property
    def max_episode_length(self) -> int:
        return int(self.episode_lengths.max())

    def iter_steps(self, episodes: range, device: torch.device) -> Iterator[ScheduleStep]:
        """Yield the steps of each turn, in which those of `episodes` that have not ended play one round."""
        start_indices = self.start_indices[episodes.start : episodes.stop]
        lengths = self.episode_lengths[episodes.start : episodes.stop]
        for turn in range(lengths.max()):
            active_episodes = np.flatnonzero(lengths > turn)
            yield from self._iter_steps_by_context_size(active_episodes, start_indices[active_episodes] + turn, device)

    def get_repetitions_and_offsets(self, round_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Look both up from the recorded `repetition` column at `round_indices`."""
        return self._repetition_indices[round_indices], round_indices - self._repetition_starts[round_indices]


def build_schedule(
    game: Game, recorded_rounds: Rounds | None, episode_count: int, repetition_count: int | None, seed: int
) -> EpisodeSchedule:
    """Return the schedule that replays `recorded_rounds`, or if that is None, samples `episode_count` episodes.

    With a `repetition_count`, each sampled episode is a repeated game.
    """
    if recorded_rounds and is_repeated(recorded_rounds):
        return RecordedGameSchedule(game, recorded_rounds, seed)
    if repetition_count:
        repetition_labels = tuple(str(index + 1) for index in range(repetition_count))
        return SampledGameSchedule(RoundSampler(game), episode_count, seed, repetition_labels)
    return EpisodeSchedule(RoundSampler(game, recorded_rounds), episode_count, seed)
