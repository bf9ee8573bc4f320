"""Truth-conditional agents, for any game whose candidates are named by their properties, such as "blue square".

They are `l0` and `s0` in a game that has no others. As in Frank & Goodman (2012), L0(t | u) is uniform over the
candidates of which u is true, and S0(u | t) is uniform over the messages that are true of t. The speaker enumerates all
its messages, so RSA is exact.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from refgame.games import Context, Dice, Game, InputError, Messages
from refgame.games.messages import split_words
from refgame.utils.errors import MAX_RSA_ALTERNATIVES

from .adapters import (
    AgentAdapter,
    ListenerAdapter,
    SpeakerAdapter,
    UserObjectHandle,
    build_sent_messages,
    group_texts_by_round,
)
from .base import Decoding
from .negation import FILLER_WORDS, PUNCTUATION, split_phrases

# Of a word that is true of no candidate. The speaker never generates one, and the penalty is the same for all targets.
_UNINFORMATIVE_WORD_LOG_PROB = -30.0


class TruthConditions(NamedTuple):
    """The truth conditions of a message."""

    required: frozenset[str]  # a candidate must have each of these words
    excluded: frozenset[frozenset[str]]  # and must lack at least one word of each of these sets

    def is_true_of(self, candidate: str) -> bool:
        """Return whether the candidate with the name `candidate` satisfies the conditions."""
        properties = _get_properties(candidate)
        return self.required <= properties and not any(words <= properties for words in self.excluded)


class LiteralSemantics:
    """Literal truth in the string interface of `adapters.py`. A true message has up to `max_words` terms."""

    def __init__(self, max_words: int = 1) -> None:
        self.max_words = max_words

    def listen(self, candidates: list[str], message: str) -> list[bool]:
        """Return whether `message` is true of each of `candidates`."""
        meaning = _parse_in_context(candidates, message)
        return [meaning.is_true_of(candidate) for candidate in candidates]

    def list_true_messages(self, candidate: str) -> list[str]:
        """Return every combination of up to `max_words` of the terms in the name `candidate`."""
        terms = _split_terms(candidate)
        lengths = range(1, self.max_words + 1)
        if sum(math.comb(len(terms), length) for length in lengths) > MAX_RSA_ALTERNATIVES:
            raise InputError(f"max_words={self.max_words} allows too many true messages about {candidate!r}")
        return [" ".join(combination) for length in lengths for combination in combinations(terms, length)]

    def score(self, candidates: list[str], target: int, message: str) -> float:
        """Return log P(`message` | `candidates[target]`), which is uniform over the true messages."""
        meaning = _parse_in_context(candidates, message)
        if not meaning.is_true_of(candidates[target]):
            return -math.inf
        uninformative_count = len(parse_message(message).required - meaning.required)
        true_message_count = len(self.list_true_messages(candidates[target]))
        return _UNINFORMATIVE_WORD_LOG_PROB * uninformative_count - math.log(true_message_count)

    def alternatives(self, candidates: list[str]) -> list[str]:
        """Return the messages that are true of any of `candidates`. Permutations of the same words count as one."""
        messages = [message for candidate in candidates for message in self.list_true_messages(candidate)]
        messages_by_meaning = {parse_message(message): message for message in messages}
        return list(messages_by_meaning.values())


class LiteralAgent(AgentAdapter):
    """The base class of the adapters around `LiteralSemantics`."""

    validates_responses = False
    has_literal_semantics = True

    def get_false_message_mask(self, context: Context, messages: Messages) -> Tensor:
        """Return `[round, message]`: whether the content words of each of `messages` are true of no candidate.

        So the alternative "red square" is false in a round with nothing red, although `listen` would ignore "red".
        """
        is_true = []
        for names, texts in zip(self.game.names(context), group_texts_by_round(messages), strict=True):
            is_true.append([any(map(parse_content_words(text).is_true_of, names)) for text in texts])
        return ~torch.tensor(is_true, device=context.device)


class LiteralListener(LiteralAgent, ListenerAdapter, trusted=True):
    """The literal listener L0: uniform over the candidates of which the message is true."""


class LiteralSpeaker(LiteralAgent, SpeakerAdapter, trusted=True):
    """The literal speaker S0: uniform over the messages that are true of the target."""

    def canonicalize_messages(self, context: Context, messages: Messages) -> Messages:
        """Replace each of `messages [round, message]` by its round's alternative of the same meaning, if any.

        So "the blue one" becomes "blue", and "square blue" becomes "blue square".
        """
        queries = self.get_names_and_histories(context)
        texts = messages.texts()
        message_count = messages.tokens.shape[1]
        for row, alternatives in enumerate(self.call_cached("alternatives", queries)):
            names, _ = queries[row]
            texts_by_meaning = {parse_message(text): text for text in alternatives}
            for index in range(row * message_count, (row + 1) * message_count):
                meaning = _parse_in_context(names, texts[index])
                texts[index] = texts_by_meaning.get(meaning, texts[index])
        return self.game.read(texts).rearrange_batch("(r m) 1 -> r m", m=message_count).to(context.device)

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return `[round, decoding.count]` true messages. All are equally likely, so greedy decoding samples too."""
        target_names = [names[index] for names, index in zip(self.game.names(context), target.tolist(), strict=True)]
        true_texts_by_round = [self.handle.instance.list_true_messages(name) for name in target_names]
        text_counts = torch.tensor([[len(texts)] for texts in true_texts_by_round], device=context.device)
        indices_by_round = dice.sample_integers(text_counts, decoding.count).tolist()
        rounds = zip(true_texts_by_round, indices_by_round, strict=True)
        sampled_texts = [texts[index] for texts, indices in rounds for index in indices]
        return build_sent_messages(self.game, sampled_texts, context)


def make_literal_speaker(game: Game) -> LiteralSpeaker:
    """Return the literal S0 for `game`. Its messages have one term, unless the user sets `max_words`."""
    return LiteralSpeaker(UserObjectHandle(LiteralSemantics(game.word_limit or 1)), game)


def make_literal_listener(game: Game) -> ListenerAdapter:
    """Return the literal L0 for `game`."""
    return LiteralListener(UserObjectHandle(LiteralSemantics()), game)


@lru_cache(maxsize=2**16)
def parse_message(text: str) -> TruthConditions:
    """Return the truth conditions of all the words of `text`. Punctuation is ignored unless there is nothing else."""
    phrases = split_phrases(split_words(text))
    positive_phrases = [phrase for phrase in phrases if not phrase.negated_descriptions]
    words = frozenset(word for phrase in positive_phrases for word in phrase.words)
    excluded = frozenset(frozenset(description) for phrase in phrases for description in phrase.negated_descriptions)
    required = words - PUNCTUATION
    return TruthConditions(required if required or excluded else words, excluded)


def parse_content_words(text: str) -> TruthConditions:
    """Return `parse_message(text)` without filler words such as "the", unless there is nothing else."""
    required, excluded = parse_message(text)
    excluded = frozenset((words - FILLER_WORDS) or words for words in excluded)
    content_words = required - FILLER_WORDS
    return TruthConditions(content_words if content_words or excluded else required, excluded)


def _parse_in_context(candidates: Sequence[str], message: str) -> TruthConditions:
    """Return the truth conditions of `message`, ignoring words such as "the" that describe none of `candidates`."""
    required, excluded = parse_message(message)
    lexicon = _get_lexicon(tuple(candidates))
    if excluded:
        excluded = frozenset(words & lexicon for words in excluded if words & lexicon)
    return TruthConditions(required & lexicon, excluded)


@lru_cache(maxsize=1)  # the calls for one round are consecutive
def _get_lexicon(candidates: tuple[str, ...]) -> frozenset[str]:
    """Return the words that are true of any of `candidates`, or that are negated in the name of any."""
    return frozenset().union(*map(_get_properties, candidates), *map(_get_negated_words, candidates))


@lru_cache(maxsize=2**16)
def _get_properties(candidate: str) -> frozenset[str]:
    """Return the words that are true of `candidate`. A term that contains a space is a negation."""
    return frozenset(term for term in _split_terms(candidate) if " " not in term)


def _get_negated_words(candidate: str) -> list[str]:
    """Return the words that the name `candidate` negates: "hat" for "glasses no hat"."""
    return [term.split()[-1] for term in _split_terms(candidate) if " " in term]


@lru_cache(maxsize=2**16)
def _split_terms(candidate: str) -> tuple[str, ...]:
    """Return the distinct words of `candidate`, and after them its negations, such as "no hat", as one term each.

    A candidate is a list of properties, so a negator applies only to the next content word. Negations come last so
    that no other term is in their scope when terms are joined into a message.
    """
    words = split_words(candidate)
    positive_terms = []
    negated_terms = []
    for phrase in split_phrases(words):
        if not phrase.negated_descriptions:
            positive_terms += [word for word in phrase.words if word not in PUNCTUATION]
        for description in phrase.negated_descriptions:
            content_words = [word for word in description if word not in FILLER_WORDS]
            negated_word, *remaining_words = content_words or description
            negated_terms.append(f"{phrase.words[0]} {negated_word}")
            positive_terms += remaining_words
    terms = positive_terms + negated_terms
    return tuple(dict.fromkeys(terms or words))
