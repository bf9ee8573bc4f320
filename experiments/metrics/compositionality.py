"""The disentanglement metrics of Chaabouni et al. (2020), and the correlation of message length with frequency."""

import numpy as np

from refgame.games import Messages

from .language import compute_spearman_correlation


def compute_posdis(attributes: np.ndarray, messages: Messages) -> float | None:
    """Return the positional disentanglement of `messages`, whose targets have `attributes [message, attribute]`.

    It is 1 if the token at each position encodes exactly one attribute.
    """
    tokens = messages.tokens[:, 0].numpy()  # [message, position]
    return _compute_disentanglement(attributes, tokens)


def compute_bosdis(attributes: np.ndarray, messages: Messages) -> float | None:
    """Return the bag-of-symbols disentanglement of `messages`, whose targets have `attributes [message, attribute]`.

    It is 1 if the count of each word in a message encodes exactly one attribute.
    """
    tokens = messages.tokens[:, 0].numpy()  # [message, position]
    token_counts = np.zeros((len(tokens), len(messages.vocabulary)), np.int16)
    message_indices = np.arange(len(tokens))[:, None]
    np.add.at(token_counts, (message_indices, tokens), 1)
    return _compute_disentanglement(attributes, token_counts[:, 1:])  # token 0 is padding


def compute_length_frequency_correlation(
    target_ids: np.ndarray, frequencies: np.ndarray, lengths: np.ndarray
) -> float | None:
    """Return Spearman's correlation, over distinct targets, between frequency and mean message length.

    Each argument has one entry per message. Zipf's law of abbreviation predicts a negative result.
    """
    _, first_rows, target_indices = np.unique(target_ids, return_index=True, return_inverse=True)
    mean_lengths = np.bincount(target_indices, lengths) / np.bincount(target_indices)
    return compute_spearman_correlation(frequencies[first_rows], mean_lengths)


def _compute_disentanglement(attributes: np.ndarray, symbols: np.ndarray) -> float | None:
    """Return the mean information gap of the columns of `symbols [message, column]` that are not constant.

    A column's gap is its highest mutual information with an attribute minus its second highest, divided by its
    entropy. The result is None if there are fewer than two attributes, or if every column is constant.
    """
    if attributes.shape[1] < 2:
        return None
    gaps = []
    for column in symbols.T:
        column_entropy = _compute_entropy(column)
        if not column_entropy:
            continue
        mutual_informations = sorted(
            column_entropy + _compute_entropy(attribute) - _compute_entropy(column, attribute)
            for attribute in attributes.T
        )
        gaps.append((mutual_informations[-1] - mutual_informations[-2]) / column_entropy)
    return float(np.mean(gaps)) if gaps else None


def _compute_entropy(*columns: np.ndarray) -> float:
    """Return the joint entropy of the integer `columns`, in bits."""
    joint_values = np.ravel_multi_index(columns, [column.max() + 1 for column in columns])
    _, counts = np.unique(joint_values, return_counts=True)
    probabilities = counts / len(joint_values)
    return float(-probabilities @ np.log2(probabilities))
