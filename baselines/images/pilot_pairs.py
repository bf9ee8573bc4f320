"""The test pairs of the pilot study in section 6 of Lazaridou et al. (2016), from regions with referring expressions.

A region whose expression names an attribute is a referent. Its context is the region of another photo whose expression
lacks that attribute and shares the most words with the referent's.
"""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refgame.games.pictures.captions import Caption

MAX_PAIRS_PER_ATTRIBUTE = 20
_ATTRIBUTE_PATTERN = re.compile(r"(?:is|has|made_of)_([^\W_]+)")


@dataclass(frozen=True)
class PilotPair:
    """A referent, a context, and an attribute that only the referent's expression names."""

    referent: Caption
    context: Caption
    attribute: str


def build_pilot_pairs(
    expressions: Sequence[Caption], photo_ids: Sequence[str], attributes: Sequence[str], seed: int
) -> list[PilotPair]:
    """Return at most `MAX_PAIRS_PER_ATTRIBUTE` pairs for each of `attributes`.

    Args:
        expressions: each region with one referring expression.
        photo_ids: for each of `expressions`, an id that is equal for the regions of one photo.
        attributes: ViSA's names. The word X in an expression names `is_X`, `has_X` and `made_of_X`.
        seed: selects the referents, and breaks ties between contexts.
    """
    rng = random.Random(seed)  # of its methods, only `random` is guaranteed to be stable across Python versions
    word_sets = [_split_into_word_set(expression.text) for expression in expressions]
    indices_by_word = defaultdict(list)
    for index, words in enumerate(word_sets):
        for word in words:
            indices_by_word[word].append(index)
    _, photo_indices = np.unique(photo_ids, return_inverse=True)

    def find_context(referent: int, attribute_word: str) -> int | None:
        overlaps = np.zeros(len(expressions), dtype=int)  # the number of words shared with the referent
        for word in word_sets[referent]:
            overlaps[indices_by_word[word]] += 1
        overlaps[indices_by_word[attribute_word]] = -1
        overlaps[photo_indices == photo_indices[referent]] = -1
        if overlaps.max() < 0:
            return None
        tied_indices = np.flatnonzero(overlaps == overlaps.max())
        return int(tied_indices[int(rng.random() * len(tied_indices))])

    pairs = []
    for attribute in attributes:
        match = _ATTRIBUTE_PATTERN.fullmatch(attribute)
        if match is None:
            continue
        shuffled_referents = sorted(indices_by_word[match[1]], key=lambda _: rng.random())
        for referent in shuffled_referents[:MAX_PAIRS_PER_ATTRIBUTE]:
            context = find_context(referent, match[1])
            if context is not None:
                pairs.append(PilotPair(expressions[referent], expressions[context], attribute))
    return pairs


def _split_into_word_set(text: str) -> set[str]:
    """Return the distinct words of `text` in lower case, with ViSA's spelling of "gray"."""
    return {"gray" if word == "grey" else word for word in re.findall(r"[^\W_]+", text.lower())}
