"""The metrics with which Monroe et al. (2017) show how speakers adapt their messages to harder conditions."""

from collections.abc import Sequence

import numpy as np

from refgame.games.colors.tokenizer import tokenize_color_message

_METRIC_NAMES = ("words", "comparatives", "superlatives", "negations")


def compute_speaker_behavior_metrics(
    messages: Sequence[tuple[str, str]], conditions: Sequence[str], known_words: set[str]
) -> dict[str, dict[str, float]]:
    """Return metric -> condition -> value, for `messages` that are (condition, text) pairs.

    `words` is the mean message length. The other metrics are the fractions of messages with a comparative, a
    superlative or a negation. The paper uses a part-of-speech tagger. Here a comparative or superlative is "more",
    "less", "most", "least", or one of `known_words` with the suffix -er or -est.
    """
    rows_by_condition: dict[str, list] = {condition: [] for condition in conditions}
    for condition, text in messages:
        words = tokenize_color_message(text)
        has_comparative = any(word in ("more", "less") or _is_inflected(word, "er", known_words) for word in words)
        has_superlative = any(word in ("most", "least") or _is_inflected(word, "est", known_words) for word in words)
        has_negation = "not" in words
        rows_by_condition[condition].append([len(words), has_comparative, has_superlative, has_negation])
    means_by_condition = {condition: np.mean(rows, 0).tolist() for condition, rows in rows_by_condition.items() if rows}
    return {
        name: {condition: means[column] for condition, means in means_by_condition.items()}
        for column, name in enumerate(_METRIC_NAMES)
    }


def _is_inflected(word: str, suffix: str, known_words: set[str]) -> bool:
    """Return whether `word` is one of `known_words` plus `suffix`, as in darker, bluer, redder and muddier."""
    stem = word.removesuffix(suffix)
    if stem == word or len(stem) <= 2:
        return False
    undoubled_stem = stem[:-1] if stem[-2] == stem[-1] else stem
    base_forms = [stem, stem + "e", undoubled_stem, stem[:-1] + "y"]
    return not known_words.isdisjoint(base_forms)
