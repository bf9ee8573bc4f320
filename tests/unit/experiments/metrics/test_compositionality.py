"""Positional and bag-of-symbols disentanglement, and the correlation of message length with frequency."""

from itertools import product

import numpy as np
import pytest
import torch

from refgame.experiments.metrics.compositionality import (
    compute_bosdis,
    compute_length_frequency_correlation,
    compute_posdis,
)
from refgame.games import Messages

BINARY_ATTRIBUTES = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def make_messages(token_rows):
    return Messages.from_words([[f"w{token}" for token in row] for row in token_rows])


@pytest.mark.parametrize("constant_word_count", [0, 2])
def test_posdis_matches_egg(constant_word_count):
    """The expected value is from the docstring of EGG's `Disent`."""
    torch.manual_seed(0)
    attributes = torch.cat([torch.randint(10, (1000, 1)) for _ in range(2)], 1).numpy()
    messages = make_messages(np.pad(attributes, [(0, 0), (0, constant_word_count)]))
    assert compute_posdis(attributes, messages) == pytest.approx(0.978656, abs=2e-6)


def test_variable_word_order_lowers_posdis_but_not_bosdis():
    """The language is from Chaabouni et al. (2020, section 8.2)."""
    attributes = np.array(list(product(range(4), range(4))))
    token_rows = []
    for first_value, second_value in attributes:
        if first_value == 0 or (first_value == 3 and second_value):
            token_rows.append([first_value, first_value, 4 + second_value])
        else:
            token_rows.append([first_value, 4 + second_value, first_value])
    messages = make_messages(token_rows)
    assert compute_bosdis(attributes, messages) == pytest.approx(1)
    assert compute_posdis(attributes, messages) < 0.8


@pytest.mark.parametrize(
    ("token_rows", "expected"),
    [
        (BINARY_ATTRIBUTES, 1),
        # The second word is the attributes' XOR, which is independent of each.
        ([[0, 0], [0, 1], [1, 1], [1, 0]], 0.5),
        # The word has 1.5 bits: 1 about the first attribute, and 0.5 about the second.
        ([[0], [0], [1], [2]], 0.5 / 1.5),
    ],
)
def test_posdis_matches_manual_calculation(token_rows, expected):
    assert compute_posdis(BINARY_ATTRIBUTES, make_messages(token_rows)) == pytest.approx(expected)


def test_bosdis_is_zero_if_attributes_share_their_words():
    assert compute_bosdis(BINARY_ATTRIBUTES, make_messages(BINARY_ATTRIBUTES)) == pytest.approx(0)


def test_posdis_is_undefined_for_a_constant_message():
    assert compute_posdis(BINARY_ATTRIBUTES, make_messages([[7]] * 4)) is None


def test_posdis_is_undefined_for_a_single_attribute():
    assert compute_posdis(BINARY_ATTRIBUTES[:, :1], make_messages(BINARY_ATTRIBUTES)) is None


def test_length_frequency_correlation_averages_the_messages_of_an_object():
    target_ids = np.array([0, 0, 1, 2])
    frequencies = np.array([5, 5, 3, 1])
    lengths = np.array([1, 9, 2, 1])
    assert compute_length_frequency_correlation(target_ids, frequencies, lengths) == 1
