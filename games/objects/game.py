"""The objects game: each object has one value of each attribute, such as "small blue square".

`ObjectGame` does not subclass `Game`. It uses only the interface of user-defined games (see `games/adapter.py`).
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from PIL import Image

from refgame.utils.errors import MAX_OBJECTS, InputError

from .config import OBJECTS, ObjectSettings
from .drawing import COLORS, SHAPES, SIZES, render_object

_MIN_OBJECTS_FOR_HOLDOUT = 16  # with fewer objects, all are in the train split


@dataclass
class ObjectGame(ObjectSettings):
    """Samples `context_size` distinct objects of `split` per round. With `zipf`, targets follow a Zipf distribution."""

    prefers_pictures = False
    is_deterministic = True
    is_slow = False
    kit = OBJECTS

    def __post_init__(self) -> None:
        value_counts = tuple(self.attributes)
        if math.prod(value_counts) > MAX_OBJECTS:
            raise InputError(f"attributes={list(value_counts)} makes too many objects; the limit is {MAX_OBJECTS:,}")
        self.name = f"objects attributes=[{','.join(map(str, value_counts))}]"
        self.words_by_attribute = _build_attribute_words(value_counts)  # [attribute][value]
        all_words = [word for words in self.words_by_attribute for word in words]
        self._index_by_word = {word: index for index, word in enumerate(all_words)}
        self.objects_by_split = _split_objects(value_counts)  # split -> [object, attribute]
        self._objects = self.objects_by_split[self.split]
        self._target_weights = np.arange(1, len(self._objects) + 1) ** -float(self.zipf)
        self._cumulative_weights = self._target_weights.cumsum()
        if len(self._objects) < self.context_size:
            raise InputError(
                f"context_size={self.context_size} is too large for the {len(self._objects)} {self.split} objects"
            )

    def deal(self, rng: np.random.Generator) -> list[str]:
        """Sample the candidates of one round with `rng`, the target first."""
        indices = rng.choice(len(self._objects), self.context_size, replace=False).tolist()
        if self.zipf:
            target = int(self._cumulative_weights.searchsorted(rng.random() * self._cumulative_weights[-1]))
            distractors = [index for index in indices if index != target]
            indices = [target, *distractors][: self.context_size]
        return self.format_objects(self._objects[indices])

    def format_objects(self, objects: np.ndarray) -> list[str]:
        """Return the name of each of `objects`, which holds value indices `[object, attribute]`."""
        return [
            " ".join(words[value] for words, value in zip(self.words_by_attribute, values, strict=True))
            for values in objects.tolist()
        ]

    def compute_target_probabilities(self) -> np.ndarray:
        """Return each combination's probability of being the target, in the order of `np.ravel_multi_index`."""
        probabilities = np.zeros(self.attributes)
        probabilities[tuple(self._objects.T)] = self._target_weights / self._cumulative_weights[-1]
        return probabilities.flatten()

    def compute_prior_only_success(self) -> float:
        """Return the success rate of a listener that ignores the message and selects the most frequent candidate.

        This is the probability that all distractors are rarer than the target.
        """
        object_count = len(self._objects)
        distractor_indices = np.arange(self.context_size - 1)
        rarer_counts = np.arange(object_count)[::-1, None]  # [target, 1]; objects are sorted by descending frequency
        # Distractors are sampled without replacement. The shape is [target, distractor].
        rarer_probabilities = (rarer_counts - distractor_indices).clip(0) / (object_count - 1 - distractor_indices)
        return float(self._target_weights @ rarer_probabilities.prod(1) / self._cumulative_weights[-1])

    def features(self, candidate: str) -> np.ndarray | None:
        """Return the bag-of-words vector of `candidate`, or None if it has an unknown word, as one in a table may."""
        words = candidate.lower().split()
        if not all(word in self._index_by_word for word in words):
            return None
        return np.bincount([self._index_by_word[word] for word in words], minlength=len(self._index_by_word))

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Return the number of differing attributes `[object, object]`, given `features [object, word]`."""
        return len(self.attributes) - features @ features.T

    def picture(self, candidate: str) -> Image.Image | None:
        """Return an image of `candidate`, or None if it has an attribute that cannot be drawn."""
        return render_object(candidate.lower().split())

    def on_part(self, split: str) -> ObjectGame:
        """Return a copy of this game that samples from `split`."""
        return replace(self, split=split)


def _build_attribute_words(value_counts: tuple[int, ...]) -> list[list[str]]:
    """Return the word `[attribute][value]` for attributes with `value_counts` values.

    The last three attributes are size, colour and shape. Any other attribute, or one with more values than there are
    such words, gets a letter and a number: a0, a1 … for the first attribute, b0, b1 … for the second.
    """
    english_words = [list(SIZES), list(COLORS), list(SHAPES)]
    words_by_attribute = []
    for attribute_index, value_count in enumerate(value_counts):
        index_from_end = attribute_index - len(value_counts)
        words = english_words[index_from_end] if index_from_end >= -len(english_words) else []
        if value_count > len(words):
            letter = chr(ord("a") + attribute_index)
            words = [f"{letter}{value}" for value in range(value_count)]
        words_by_attribute.append(words[:value_count])
    return words_by_attribute


@cache
def _split_objects(value_counts: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Return the value indices `[object, attribute]` of each split.

    Dev and test each get a tenth of the combinations, and at least three. Every value occurs in train.
    """
    objects = np.indices(value_counts).reshape(len(value_counts), -1).T
    order = np.random.RandomState(0).permutation(len(objects))  # `RandomState` is stable across NumPy versions

    # These objects together cover every value. They are moved to the end of the order, which is the train split.
    covering_count = max(value_counts)
    covering_values = [np.arange(covering_count) % value_count for value_count in value_counts]
    covering_indices = np.ravel_multi_index(covering_values, value_counts)
    order = order[np.isin(order, covering_indices).argsort(kind="stable")]

    held_out_count = 0
    if len(objects) >= _MIN_OBJECTS_FOR_HOLDOUT:
        max_held_out_count = (len(objects) - covering_count) // 2
        held_out_count = min(max(len(objects) // 10, 3), max_held_out_count)
    test, dev, train = np.split(objects[order], [held_out_count, 2 * held_out_count])
    return {"train": train, "dev": dev, "test": test}
