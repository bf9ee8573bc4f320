"""The optimized paths for scoring and sampling are equivalent to the direct computation."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import make_dice, run_speaker

from refgame.agents import Decoding, load_speaker
from refgame.agents.colors.peephole import PeepholeSpeaker

assert_close = partial(torch.testing.assert_close, atol=3e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def rounds(colors):
    return colors.deal(make_dice(40))


@pytest.fixture(scope="module")
def messages(colors, rounds):
    """60 samples of `s0` for each round."""
    return run_speaker(colors, load_speaker("s0", colors), rounds, make_dice(40), sample=True, count=60)


@pytest.mark.parametrize("name", ["s0", pytest.param("best", marks=pytest.mark.slow), "peephole"])
@pytest.mark.parametrize("max_words", [None, 5])
def test_prefix_sharing_preserves_scores_and_gradients(colors, rounds, messages, monkeypatch, name, max_words):
    if name == "peephole":
        speaker = PeepholeSpeaker(messages.vocabulary.words[1:]).eval()
    else:
        speaker = load_speaker(name, colors)

    def compute_scores_and_gradient(min_tokens):
        monkeypatch.setattr("refgame.agents.nn.decoding.PREFIX_SHARING_MIN_TOKENS", min_tokens)
        scores = speaker.score(rounds.context, rounds.target, messages, max_words)
        [gradient] = torch.autograd.grad(scores[scores.isfinite()].mean(), speaker.embedding.weight)
        return scores, gradient

    assert_close(compute_scores_and_gradient(min_tokens=0), compute_scores_and_gradient(min_tokens=10**9))


@pytest.mark.parametrize("name", ["s0", "best"])
@pytest.mark.parametrize("max_words", [1, 3, 12])
def test_speak_and_score_equals_separate_calls(colors, rounds, name, max_words):
    speaker = load_speaker(name, colors)
    decoding = Decoding(max_words, sample=True, count=30)
    samples, log_probs = speaker.speak_and_score(rounds.context, rounds.target, decoding, make_dice(40))
    assert samples.texts() == speaker.speak(rounds.context, rounds.target, decoding, make_dice(40)).texts()
    assert_close(log_probs, speaker.score(rounds.context, rounds.target, samples, max_words))


@pytest.mark.parametrize("offset", [-300, 300])
def test_sampling_is_invariant_to_a_large_logit_offset(colors, rounds, messages, offset):
    speaker = load_speaker("s0", colors)
    speaker.output.bias.data += offset
    samples = run_speaker(colors, speaker, rounds, make_dice(40), sample=True, count=60)
    assert np.mean(np.array(samples.texts()) == messages.texts()) > 0.97
