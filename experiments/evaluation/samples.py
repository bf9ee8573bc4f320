"""Selects a small sample of a run's episodes for its report, stratified so that every category is represented."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson

from refgame.games.records import Record

_MAX_SHOWN_CANDIDATES = 360  # over all sampled episodes, which keeps a report small
_MAX_SHOWN_CATEGORIES = 600  # up to this many get one episode each, even beyond `_MAX_SHOWN_CANDIDATES`
_FIRST_EPISODE_COUNT = 6  # the first episodes are sampled regardless of category
_PROBABILITY_TOLERANCE = 1e-5  # recorded probabilities are rounded
_HASH_MULTIPLIER = 2654435761  # Knuth's multiplicative hash, which spreads the sample evenly over the file

JudgesBySpeaker = Mapping[str, Collection[str]]  # speaker name -> names of the judges that are valid for it
_PriorityHeap = list[tuple[int, int, bytes]]  # a min-heap of (priority, line index, line)


class EpisodeCategory(NamedTuple):
    """The attributes by which a report filters episodes. The report's template reads these field names."""

    pair: str
    condition: str
    failed: bool
    judge_failed: bool
    changed: bool  # see `is_choice_changed_by_rsa`


@dataclass
class EpisodeSample:
    """The sampled records of an `episodes.jsonl`, and their categories."""

    episodes: dict[int, Record] = field(default_factory=dict)  # by line index, ascending
    categories: dict[int, EpisodeCategory] = field(default_factory=dict)  # by line index, ascending
    category_counts: Counter[EpisodeCategory] = field(default_factory=Counter)  # over the whole run
    first_episodes: list[Record] = field(default_factory=list)  # in cross-play, each from a different round and pair


def sample_episodes(path: Path, judges: JudgesBySpeaker | None = None, pair_count: int = 1) -> EpisodeSample:
    """Return a sample of the `episodes.jsonl` at `path`, with an equal quota for every `EpisodeCategory`.

    `judges` names the valid judges for each speaker. `pair_count` is the number of lines per round.
    """
    judges = judges or {}
    stride = pair_count + 1 if pair_count > 1 else pair_count  # advances to both the next round and the next pair
    first_line_indices = range(0, _FIRST_EPISODE_COUNT * stride, stride)
    heaps, counts, max_episode_count = _scan_episodes(path, judges, first_line_indices)

    # Sorting by rank within a category takes one episode from each category in turn.
    ranked_lines = []
    for heap in heaps.values():
        for rank, (_, line_index, line) in enumerate(sorted(heap, reverse=True)):
            ranked_lines.append((0 if line_index in first_line_indices else rank, line_index, line))
    ranked_lines.sort()
    sample_size = max(max_episode_count, _FIRST_EPISODE_COUNT + min(len(heaps), _MAX_SHOWN_CATEGORIES))
    sampled_lines = sorted((line_index, line) for _, line_index, line in ranked_lines[:sample_size])

    sample = EpisodeSample()
    sample.category_counts = Counter({EpisodeCategory(*category): count for category, count in counts.items()})
    for line_index, line in sampled_lines:
        episode = orjson.loads(line)
        sample.episodes[line_index] = episode
        sample.categories[line_index] = EpisodeCategory(*_classify_episode(episode, judges))
        episode["judges_wrong"] = _get_wrong_judges(episode, judges)
    sample.first_episodes = [sample.episodes[index] for index in first_line_indices if index in sample.episodes]
    return sample


def is_choice_changed_by_rsa(episode: Record) -> bool:
    """Return whether the choice in `episode` is the unique best candidate for the listener but not for its base."""
    if "literal" not in episode:
        return False
    choice = episode["choice"]
    return _is_unique_argmax(choice, episode["probabilities"]) and not _is_unique_argmax(choice, episode["literal"])


def _scan_episodes(
    path: Path, judges: JudgesBySpeaker, first_line_indices: range
) -> tuple[dict[tuple, _PriorityHeap], dict[tuple, int], int]:
    """Read `path` once, and return each category's highest-priority lines, its line count, and the heaps' size limit.

    A line's priority is a hash of its index. Those in `first_line_indices` outrank all others.
    """
    heaps: dict[tuple, _PriorityHeap] = defaultdict(list)
    counts: dict[tuple, int] = defaultdict(int)
    max_episode_count = 0
    with path.open("rb") as file:
        for line_index, line in enumerate(file):
            episode = orjson.loads(line)
            category = _classify_episode(episode, judges)
            counts[category] += 1
            if not max_episode_count:
                max_episode_count = max(_FIRST_EPISODE_COUNT, _MAX_SHOWN_CANDIDATES // len(episode["context"]))
            priority = 2**32 if line_index in first_line_indices else line_index * _HASH_MULTIPLIER % 2**32
            heap = heaps[category]
            if len(heap) < max_episode_count:
                heapq.heappush(heap, (priority, line_index, line))
            elif priority > heap[0][0]:
                heapq.heapreplace(heap, (priority, line_index, line))
    return heaps, counts, max_episode_count


def _is_unique_argmax(index: int, probabilities: list[float]) -> bool:
    return sum(probability > probabilities[index] - _PROBABILITY_TOLERANCE for probability in probabilities) == 1


def _classify_episode(episode: Record, judges: JudgesBySpeaker) -> tuple:
    """Return the fields of the `EpisodeCategory` of `episode`. A plain tuple is faster, and this runs per line."""
    pair = episode.get("pair")
    if not pair:
        pair = (episode["speaker"], episode["listener"]) if "participant" in episode else ()
    has_wrong_judge = "judges_wrong" in episode and bool(_get_wrong_judges(episode, judges))
    return (
        " → ".join(pair),
        episode["condition"],
        episode["choice"] != episode["target"],
        has_wrong_judge,
        is_choice_changed_by_rsa(episode),
    )


def _get_wrong_judges(episode: Record, judges: JudgesBySpeaker) -> list[str]:
    """Return the judges that chose wrongly in `episode` and are valid for its speaker."""
    wrong_judges = episode.get("judges_wrong")
    if not judges or not wrong_judges:
        return []
    valid_judges = judges[episode["pair"][0]] if "pair" in episode else next(iter(judges.values()))
    return [name for name in wrong_judges if name in valid_judges]
