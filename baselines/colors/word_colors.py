"""The mean colour that each word is used for, and the semantic drift of a speaker's words from human usage."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from refgame.agents.serialization import WEIGHTS_DIRECTORY
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.games.colors.space import compute_ciede2000, convert_rgb_to_lab
from refgame.games.rounds import gather_rows
from refgame.utils.io import read_json

from .word_ranges import compute_misuse, estimate_word_ranges

_FREQUENT_WORD_COUNT = 50
_MIN_USE_COUNT = 10  # for a word's drift to be measured


class _WordUsage(NamedTuple):
    """How often a word was used, and the mean CIELAB colour of its targets."""

    use_count: int
    mean_lab: list[float]


def _compute_word_usage(messages: Sequence[Sequence[str]], targets: Tensor) -> dict[str, _WordUsage]:
    """Return the usage of each word of `messages` for the sRGB `targets [message, 3]`, the most frequent first."""
    target_lab = convert_rgb_to_lab(targets).numpy()
    rows_by_word = defaultdict(list)
    for row, words in enumerate(messages):
        for word in words:
            rows_by_word[word].append(row)
    sorted_items = sorted(rows_by_word.items(), key=lambda item: -len(item[1]))
    return {word: _WordUsage(len(rows), target_lab[rows].mean(0, dtype=float).tolist()) for word, rows in sorted_items}


def compute_human_word_statistics(dataset: MessageDataset) -> dict[str, Any]:
    """Return the contents of `word_colors.json` for the human messages in `dataset`.

    `words` has the mean CIELAB colour of the most frequent words, and `ranges` the range of each colour word.
    """
    messages = dataset.packed_messages.to_word_lists()
    targets = gather_rows(dataset.context.features, dataset.target).cpu()
    frequent_items = list(_compute_word_usage(messages, targets).items())[:_FREQUENT_WORD_COUNT]
    return {
        "words": {word: usage.mean_lab for word, usage in frequent_items},
        "ranges": estimate_word_ranges(messages, targets),
    }


def compute_drift_and_misuse(
    game: Any, messages: Sequence[Sequence[str]], targets: Tensor, is_full_sample: bool
) -> dict[str, Any]:
    """Return the metrics of `compute_drift` and `compute_misuse` for `messages` about sRGB `targets [message, 3]`."""
    human_statistics = read_json(WEIGHTS_DIRECTORY / "colors" / "word_colors.json")
    drift_metrics = compute_drift(human_statistics["words"], messages, targets, is_full_sample)
    return drift_metrics | compute_misuse(human_statistics["ranges"], messages, targets)


def compute_drift(
    human_lab_by_word: dict[str, list[float]], messages: Sequence[Sequence[str]], targets: Tensor, is_full_sample: bool
) -> dict[str, Any]:
    """Return the CIEDE2000 distance between each word's mean colour in `messages` and in `human_lab_by_word`.

    `drift` is the mean over words, weighted by their frequency in `messages`. No reward depends on it. Sampling error
    inflates it for small samples, so it is None unless `is_full_sample`, which fixes the sample size.
    """
    usage_by_word = _compute_word_usage(messages, targets) if is_full_sample else {}
    words = [
        word for word, usage in usage_by_word.items() if word in human_lab_by_word and usage.use_count >= _MIN_USE_COUNT
    ]
    use_counts = [usage_by_word[word].use_count for word in words]
    if 2 * sum(use_counts) <= len(messages):  # too few messages, or another language
        return {"drift": None, "drift_by_word": {}}
    speaker_lab = torch.tensor([usage_by_word[word].mean_lab for word in words])
    human_lab = torch.tensor([human_lab_by_word[word] for word in words])
    distances = compute_ciede2000(speaker_lab, human_lab)
    return {
        "drift": float(np.average(distances.numpy(), weights=use_counts)),
        "drift_by_word": dict(zip(words, distances.tolist(), strict=True)),
    }
