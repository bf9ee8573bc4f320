"""The adaptive listener, which compares a message with its precedents: the earlier messages about each candidate."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from refgame.agents.adapters import group_texts_by_round
from refgame.agents.base import Listener, call_listen
from refgame.agents.negation import split_phrases
from refgame.games import Context, Dice, Game, Messages
from refgame.games.repeated import get_names_and_histories
from refgame.games.rounds import Turn

from .wrapper import AdaptiveAgent

# Tuned on the games of Hawkins et al. (2020), and validated on generated games.
_BASE_EXPONENT = 0.4  # a in the equation of `AdaptiveListener`
_SIMILARITY_WEIGHT = 9.0  # b in that equation
_RECENCY_DECAY = 0.6  # multiplies a precedent's weight for each later message about the same candidate
_MAX_HISTORY_REPETITIONS = 10
_STEM_LENGTH = 4  # characters
_SIMILARITY_THRESHOLD = 0.5  # a cosine must exceed this while every recent target is new
_RECENT_TURN_COUNT = 6
_MIN_BASE_LOG_PROB = -10.0  # so that a precedent can outweigh a base listener that assigns probability 0
_EPSILON = 1e-9  # avoids division by zero


class AdaptiveListener(AdaptiveAgent, Listener, trusted=True):
    """A listener that learns from a pair's earlier rounds what the speaker calls each candidate.

    It is the mixture w · base(t | u) + (1 − w) · A(t | u), with A(t | u) ∝ base(t | u)^a · exp(b · similarity(u, t)).
    The similarity compares u with the speaker's earlier messages about t. The weight w is the success rate above chance
    on first descriptions, and falls to 0 for a message that resembles one that failed. A candidate is never penalised
    for having been the target before.

    Args:
        base: the listener to adapt.

    >>> game = load_game("objects")
    >>> agent = AdaptiveListener(load_listener("l0", game))
    >>> play(game, listener=agent, repetitions=2, episodes=5)["rounds"]
    30
    """

    can_use_history = True
    base: Listener

    def __init__(self, base: Listener) -> None:
        super().__init__(base)
        self.can_use_prior = base.can_use_prior

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return the log mixture as `[round, message, candidate]`; the base's output if no precedent is similar."""
        base_log_probs = call_listen(self.base, context, messages, dice)
        if context.history is None:
            return base_log_probs
        rounds = zip(get_names_and_histories(self.game, context), group_texts_by_round(messages), strict=True)
        comparisons = [self._compare_with_precedents(names, history, texts) for (names, history), texts in rounds]
        round_similarities, round_base_weights = zip(*comparisons, strict=True)
        similarities = base_log_probs.new_tensor(np.stack(round_similarities))  # [round, message, candidate]
        base_weights = base_log_probs.new_tensor(np.stack(round_base_weights))  # [round, message, 1]

        logits = _BASE_EXPONENT * base_log_probs.clamp(min=_MIN_BASE_LOG_PROB) + _SIMILARITY_WEIGHT * similarities
        adapted_log_probs = logits.log_softmax(-1)
        log_probs = torch.logaddexp(base_log_probs + base_weights.log(), adapted_log_probs + (-base_weights).log1p())
        return log_probs.where(similarities.any(-1, keepdim=True), base_log_probs)

    def _compare_with_precedents(
        self, names: list[str], history: Sequence[Turn], texts: list[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one round's similarities `[message, candidate]` and the base's mixture weights `[message, 1]`.

        `names` are the candidates and `texts` the messages. The similarity is a rescaled cosine between bags of words,
        weighted by inverse document frequency (IDF) with the precedents of each candidate as one document.
        """
        candidate_count = len(names)
        turns = [turn for turn in history if turn.target in names]
        turns = turns[-_MAX_HISTORY_REPETITIONS * candidate_count :]
        vectors = _build_bags_of_words(self.game, [turn.message for turn in turns] + texts)
        turn_vectors, message_vectors = np.split(vectors, [len(turns)])  # [turn, term], [message, term]
        target_indices = np.array([names.index(turn.target) for turn in turns])
        is_target = target_indices == np.arange(candidate_count)[:, None]  # [candidate, turn]
        precedent_vectors = _compute_recency_weights(is_target) @ turn_vectors  # [candidate, term]

        idf_weights = _compute_idf_weights(precedent_vectors)  # [term]
        turn_vectors = turn_vectors * idf_weights
        message_vectors = message_vectors * idf_weights
        precedent_vectors = precedent_vectors * idf_weights

        similarities = _compute_cosine_similarities(message_vectors, precedent_vectors)
        if not is_target.any(1).all():
            # The target may be a candidate without a precedent, so a low similarity is treated as noise.
            similarities *= similarities > _SIMILARITY_THRESHOLD * _compute_new_target_fraction(history)
        # Speakers shorten a long description to any part of it, so partly undo the cosine's length normalisation.
        similarities *= np.linalg.norm(precedent_vectors, axis=1) ** 0.5

        failed_vectors = turn_vectors[[turn.choice != turn.target for turn in turns]]
        failure_similarities = _compute_cosine_similarities(message_vectors, failed_vectors)  # [message, failed turn]
        max_failure_similarities = failure_similarities.max(1, initial=0, keepdims=True).clip(max=1)
        base_weights = _compute_first_turn_success(history, candidate_count) * (1 - max_failure_similarities)
        return similarities, base_weights


def _compute_recency_weights(is_target: np.ndarray) -> np.ndarray:
    """Return weights that decay with age and sum to 1 over each candidate's turns in `is_target [candidate, turn]`."""
    recency_ranks = is_target[:, ::-1].cumsum(1)[:, ::-1]  # 1 for a candidate's latest turn
    weights = is_target * _RECENCY_DECAY**recency_ranks
    return weights / (weights.sum(1, keepdims=True) + _EPSILON)


def _compute_idf_weights(precedent_vectors: np.ndarray) -> np.ndarray:
    """Return a smoothed IDF for each term of `precedent_vectors [candidate, term]`; 1 if one candidate has the term."""
    candidate_count = len(precedent_vectors)
    document_frequencies = (precedent_vectors > 0).sum(0)
    idf = np.log((candidate_count + 2) / (1 + document_frequencies))
    return (idf / np.log((candidate_count + 2) / 2)) ** 0.7


def _compute_first_turn_success(history: Sequence[Turn], candidate_count: int) -> float:
    """Return the success rate on each target's first turn in `history`, rescaled from 0 at chance to just below 1."""
    first_success_by_target = {turn.target: turn.choice == turn.target for turn in reversed(history)}
    target_count = len(first_success_by_target)
    excess_successes = sum(first_success_by_target.values()) - target_count / candidate_count
    max_excess_successes = target_count * (1 - 1 / candidate_count)
    return max(0.0, excess_successes / (max_excess_successes + 0.2))  # 0.2 smooths the rate of a short history


def _build_bags_of_words(game: Game, texts: list[str]) -> np.ndarray:
    """Return a binary matrix `[text, term]` over the terms that occur in `texts`."""
    term_hashes = [_hash_terms(game, text) for text in texts]
    unique_hashes, column_indices = np.unique(np.concatenate(term_hashes), return_inverse=True)
    row_indices = np.arange(len(texts)).repeat(list(map(len, term_hashes)))
    vectors = np.zeros((len(texts), len(unique_hashes)))
    vectors[row_indices, column_indices] = 1
    return vectors


def _compute_cosine_similarities(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the cosines `[query, key]` between the rows of `queries` and of `keys`; 0 for a zero vector."""
    norm_products = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(keys, axis=1))
    return queries @ keys.T / (norm_products + _EPSILON)


def _compute_new_target_fraction(history: Sequence[Turn]) -> float:
    """Return the fraction of the last `_RECENT_TURN_COUNT` turns that introduced a target; 1 for a short history."""
    if len(history) <= _RECENT_TURN_COUNT:
        return 1.0
    earlier_targets = {turn.target for turn in history[:-_RECENT_TURN_COUNT]}
    recent_targets = {turn.target for turn in history[-_RECENT_TURN_COUNT:]}
    return len(recent_targets - earlier_targets) / _RECENT_TURN_COUNT


@lru_cache(maxsize=2**15)
def _hash_terms(game: Game, text: str) -> np.ndarray:
    """Return the CRC-32 of each word of `text` and of its stem, so that "dancer" shares a term with "dancing".

    A word inside the scope of a negation is a different term from the same word outside one.
    """
    prefixed_words = []
    for phrase in split_phrases(game.tokenize(text)):
        prefix = "not " if phrase.negated_descriptions else ""
        prefixed_words += [(prefix, word) for word in phrase.words]
    without_punctuation = [(prefix, word) for prefix, word in prefixed_words if any(map(str.isalnum, word))]
    terms = []
    for prefix, word in without_punctuation or prefixed_words:
        terms += [prefix + word, f"{prefix}{word[:_STEM_LENGTH]}…"]
    return np.array([zlib.crc32(term.encode(errors="replace")) for term in terms], np.int64)
