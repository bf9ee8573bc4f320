"""Deep RSA recursions make the same choices as 70-digit decimal arithmetic."""

from decimal import Decimal, localcontext

import pytest
import torch
from helpers import make_dice, run_listener
from reference import apply_listener_step, normalize, transpose

from refgame.agents import RSA, Decoding, load_listener, load_speaker

ROUND_COUNT = 6


def compute_exact_table(log_probs, step_count, alpha):
    """Apply alternating speaker and listener steps to a listener's `log_probs [message][candidate]`, in decimals."""
    with localcontext(prec=70):
        table = [[Decimal(log_prob).exp() for log_prob in row] for row in log_probs]
        for step in range(step_count):
            if step % 2:
                table = apply_listener_step(table)
            else:
                weights = [[probability ** Decimal(alpha) for probability in row] for row in table]
                table = transpose(normalize(column) for column in transpose(weights))
    return table


def find_argmax(values):
    return values.index(max(values))


@pytest.mark.parametrize(("depth", "alpha"), [(99, 0.544), (41, 0.125), (5, 4)])
@torch.no_grad()
def test_deep_speaker_matches_exact_arithmetic(colors, depth, alpha):
    dice = make_dice(ROUND_COUNT)
    rounds = colors.deal(make_dice(ROUND_COUNT))
    speaker = load_speaker(f"s{depth}", colors, RSA(alpha=alpha, samples=1, sets=1))
    alternatives = speaker.generate_alternatives(rounds.context, dice).messages[:, 0]
    base_tables = speaker.compute_base_log_probs(rounds.context, alternatives, dice).tolist()

    expected = []
    for row, target in enumerate(rounds.target.tolist()):
        probabilities = transpose(compute_exact_table(base_tables[row], depth, alpha))[target]
        expected.append(alternatives[row].texts()[find_argmax(probabilities)])
    assert speaker.speak(rounds.context, rounds.target, Decoding(12), dice).texts() == expected


@pytest.mark.parametrize(("depth", "alpha"), [(60, 0.544), (100, 0.544), (100, 0.125)])
@torch.no_grad()
def test_deep_listener_matches_exact_arithmetic(colors, depth, alpha):
    dice = make_dice(ROUND_COUNT)
    rounds = colors.deal(make_dice(ROUND_COUNT))
    messages = colors.read(["dull blue", "green"] * 3)
    listener = load_listener(f"l{depth}", colors, RSA(alpha=alpha, samples=1, sets=1))
    alternatives = listener.generate_alternatives(rounds.context, dice.fork("listener")).messages[:, 0]
    message_log_probs = listener.compute_base_log_probs(rounds.context, messages, dice)
    alternative_log_probs = listener.compute_base_log_probs(rounds.context, alternatives, dice)
    base_tables = torch.cat([message_log_probs, alternative_log_probs], 1).tolist()

    expected = [find_argmax(compute_exact_table(table, depth, alpha)[0]) for table in base_tables]
    assert run_listener(listener, rounds, messages, dice).choice.tolist() == expected
