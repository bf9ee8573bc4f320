"""Finds the scope of English negations in a message, such as "no hat" or "not the blue one"."""

from collections.abc import Sequence
from typing import NamedTuple

FILLER_WORDS = frozenset({"the", "a", "an", "one", "with", "and", "has", "is"})
PUNCTUATION = frozenset(",;.:!?()[]\"'")
# After these, "with" starts another property: "no hat with glasses", but "not the one with glasses".
_NOUN_NEGATORS = frozenset({"no", "without", "neither"})
_CLAUSE_NEGATORS = frozenset({"not", "isnt", "doesnt", "hasnt"})
_DISJUNCTIONS = frozenset({"or", "nor"})
_SCOPE_ENDS = PUNCTUATION | {"and", "but", "just", "only", "~"}  # a corpus joins consecutive chat lines with "~"


class Phrase(NamedTuple):
    """One word, or a negator with all the words in its scope."""

    words: tuple[str, ...]  # as in the message, with the negator
    # The descriptions that are each false of the target: "no hat or red scarf" has two.
    negated_descriptions: tuple[tuple[str, ...], ...] = ()


def split_phrases(words: Sequence[str]) -> list[Phrase]:
    """Split `words`, which are in lower case, into phrases. A negator with nothing to negate is an ordinary word.

    >>> [phrase.negated_descriptions for phrase in split_phrases("glasses and no hat or red scarf".split())]
    [(), (), (('hat',), ('red', 'scarf'))]
    """
    phrases = []
    start = 0
    while start < len(words):
        end = _find_scope_end(words, start) if is_negator(words[start]) else start + 1
        negated_descriptions = _split_disjunction(words[start + 1 : end])
        phrases.append(Phrase(tuple(words[start:end]), negated_descriptions))
        start = end
    return phrases


def is_negator(word: str) -> bool:
    """Return whether the lower-case `word` starts a negation, as "no", "without" and "isn't" do."""
    return word in _NOUN_NEGATORS or word in _CLAUSE_NEGATORS or word.endswith(("n't", "n’t"))


def _find_scope_end(words: Sequence[str], start: int) -> int:
    """Return the index after the last word that the negator `words[start]` applies to."""
    for index in range(start + 1, len(words)):
        word = words[index]
        if word in _SCOPE_ENDS:
            return index
        if word == "with" and words[start] in _NOUN_NEGATORS:
            return index
        if is_negator(word) and not FILLER_WORDS.issuperset(words[start + 1 : index]):
            return index
    return len(words)


def _split_disjunction(scope: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Split `scope` at "or". A second negator in it, as in "not the one without a hat", cancels the negation."""
    if any(map(is_negator, scope)):
        return ()
    descriptions: list[list[str]] = [[]]
    for word in scope:
        if word in _DISJUNCTIONS:
            descriptions.append([])
        else:
            descriptions[-1].append(word)
    return tuple(tuple(description) for description in descriptions if description)
