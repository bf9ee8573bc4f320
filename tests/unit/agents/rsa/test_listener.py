"""The pragmatic listener."""

import pytest
import reference
import torch
from fakes import LexiconProposer, TruthValueListener
from helpers import TEST_DATA_DIRECTORY, make_dice
from hypothesis import given, settings
from hypothesis import strategies as st

from refgame.agents import RSA, load_listener, pragmatic
from refgame.app.notebook import play_episodes
from refgame.games import Context

# Frank & Goodman (2012): a blue square, a blue circle and a green square.
PROPOSER = LexiconProposer(["blue", "green", "square", "circle"])
CONTEXT = Context(torch.tensor([[[1.0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0]]]))
TRUTH_TABLE_ROUNDS = TEST_DATA_DIRECTORY / "truth-table.csv"


@pytest.mark.parametrize(
    ("depth", "alpha", "word", "expected"),
    [
        (2, 1, "blue", [3 / 5, 2 / 5, 0]),
        (2, 1, "square", [3 / 5, 0, 2 / 5]),
        (2, 1, "circle", [0, 1, 0]),
        (2, 2, "blue", [5 / 7, 2 / 7, 0]),  # S1(blue) is 1/2 for the square and 1/5 for the circle
        (4, 1, "blue", [7 / 11, 4 / 11, 0]),  # S3(blue) is 1/2 and 2/7
    ],
)
def test_probabilities_match_frank_and_goodman(depth, alpha, word, expected):
    listener = pragmatic(TruthValueListener(), depth, PROPOSER, 1, RSA(alpha=alpha))
    log_probs = listener.listen(CONTEXT, PROPOSER.encode_word(word), make_dice(1))
    assert log_probs[0, 0].exp().tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("depth", "cost"), [(1, 0), (2, 0), (2, 0.3), (3, 0.1), (4, 0), (7, 0)])
@torch.no_grad()
def test_batched_listener_matches_the_reference_implementation(colors, depth, cost):
    listener = load_listener(f"l{depth}", colors, RSA(cost=cost, sets=3, samples=4))
    texts = ["blue", "the darker green", "not grey , more of a dull purple", "zzyzx"]
    context = colors.deal(make_dice(4)).context
    actual = listener.listen(context, colors.read(texts), make_dice(4))[:, 0].exp()

    alternatives = listener.generate_alternatives(context, make_dice(4)).messages
    for row, text in enumerate(texts):
        alternative_sets = [alternatives[row][set_index].texts() for set_index in range(3)]
        expected = reference.compute_pragmatic_probabilities(
            colors, listener.base, depth, context[row : row + 1], text, alternative_sets, cost=cost
        )
        assert actual[row].tolist() == pytest.approx(expected, abs=2e-4)


@torch.no_grad()
def test_one_attribute_listener_normalizes_over_the_whole_vocabulary(images):
    context = images.deal(make_dice(1)).context
    l0 = load_listener("l0", images)
    attributes = l0.vocabulary.words[1:]
    l0_table = reference.compute_l0_table(images, l0, context, attributes)
    s1_table = reference.apply_speaker_step(l0_table, [1] * len(attributes), alpha=0.544, cost=0)
    expected = reference.apply_listener_step(s1_table)[attributes.index("has_tail")]

    l2 = load_listener("l2", images, RSA(alpha=0.544))
    log_probs = l2.listen(context, images.read(["has_tail"]), make_dice(1))
    assert log_probs[0, 0].exp().tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(1, 10), st.floats(0, 50), st.floats(-2, 2))
def test_log_probs_are_finite_normalized_and_equivariant(seed, context_size, half_depth, alpha, cost):
    context = Context(make_dice(1, seed).uniform(context_size, 4) ** 8)
    message = PROPOSER.encode_word("blue")
    listener = pragmatic(TruthValueListener(), 2 * half_depth, PROPOSER, 1, RSA(alpha=alpha, cost=cost))
    log_probs = listener.listen(context, message, make_dice(1))[0, 0]
    assert log_probs.isfinite().all()
    assert log_probs.exp().sum().item() == pytest.approx(1, abs=1e-4)

    if alpha <= 1:  # a larger alpha amplifies rounding errors at each step
        permutation = make_dice(1, seed).sample_permutation(context_size)
        permuted = listener.listen(context.reorder_candidates(permutation), message, make_dice(1))[0, 0]
        assert permuted.exp().tolist() == pytest.approx(log_probs[permutation[0]].exp().tolist(), abs=1e-4)


@torch.no_grad()
def test_alpha_changes_l2(colors):
    context = colors.deal(make_dice(20)).context
    messages = colors.read(["blue"] * 20)

    def compute_probabilities(alpha):
        return load_listener("l2", colors, RSA(alpha=alpha)).listen(context, messages, make_dice(20)).exp()

    assert (compute_probabilities(0.1) - compute_probabilities(5)).abs().max() > 0.1


@pytest.mark.parametrize(
    ("depth", "rsa", "expected"),
    [
        (2, {"alpha": 1, "proposer": "fakes.TruthTableAgent"}, [0, 0.4, 0.6]),
        (2, {"alpha": 1}, [0, 0.4, 0.6]),  # the base agent is also the default proposer
        (3, {"alpha": 1}, [0, 0.4, 0.6]),
        (4, {"alpha": 1}, [0, 4 / 11, 7 / 11]),
    ],
)
def test_alternatives_of_a_user_proposer_are_deduplicated(depth, rsa, expected):
    listener = f"l{depth}@fakes.TruthTableAgent"
    episodes = play_episodes("colors", "human", listener, rounds=TRUTH_TABLE_ROUNDS, rsa=rsa, judges=False)
    actual = [sorted(probabilities) for probabilities in episodes["probabilities"]]
    assert actual == [pytest.approx(expected, abs=1e-5)] * 2


def test_false_candidate_has_zero_probability_at_depth_100():
    episodes = play_episodes("colors", "human", "l100@fakes.TruthTableAgent", rounds=TRUTH_TABLE_ROUNDS, judges=False)
    assert [min(probabilities) for probabilities in episodes["probabilities"]] == [0, 0]
    assert episodes["choice"].tolist() == episodes["target"].tolist()
