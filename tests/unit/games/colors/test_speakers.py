"""The pretrained colour speakers send short messages without the corpus's line-break token."""

import pytest
import torch
from helpers import make_dice, run_speaker

from refgame.agents import Decoding, load_speaker
from refgame.experiments import play

ROUND_COUNT = 200
SAMPLE_COUNT = 50
MAX_WORDS = 12


@pytest.fixture(scope="module")
def speaker(colors):
    return load_speaker("s0", colors)


@pytest.fixture(scope="module")
def rounds(colors):
    return colors.deal(make_dice(ROUND_COUNT))


@torch.no_grad()
def sample_messages(speaker, rounds, allow_line_breaks):
    decoding = Decoding(MAX_WORDS, True, SAMPLE_COUNT, allow_line_breaks)
    return speaker.speak(rounds.context, rounds.target, decoding, make_dice(ROUND_COUNT))


@pytest.mark.slow
def test_default_fluency_makes_s1_shorter_and_more_successful(colors):
    default_results = play(colors, "s1", "l0", episodes=1500)
    zero_fluency_results = play(colors, "s1", "l0", rsa={"fluency": 0}, episodes=1500)
    assert default_results["words"] < 2 < zero_fluency_results["words"]
    assert default_results["judged_success"] > 0.955
    assert default_results["judged_success"] > zero_fluency_results["judged_success"]


@pytest.mark.parametrize(
    "speaker_name",
    [
        "s0",
        "s1",
        "best",
        "tuned",
        "random",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("s2", "s1@best")),
    ],
)
def test_messages_are_not_empty_and_have_no_line_break(colors, speaker_name):
    dice = make_dice(300)
    messages = run_speaker(colors, load_speaker(speaker_name, colors), colors.deal(dice), dice, sample=True, count=10)
    for text in messages.texts():
        words = colors.tokenize(text)
        assert words
        assert "~" not in words


def test_line_break_ends_a_sampled_message(speaker, rounds):
    single_line_texts = sample_messages(speaker, rounds, allow_line_breaks=False).texts()
    multiline_texts = sample_messages(speaker, rounds, allow_line_breaks=True).texts()
    is_first_line = [
        single_line_text == multiline_text.split(" ~")[0]
        for single_line_text, multiline_text in zip(single_line_texts, multiline_texts, strict=True)
        if "~" in multiline_text
    ]
    assert len(is_first_line) > 300
    assert sum(is_first_line) > 0.95 * len(is_first_line)


@torch.no_grad()
def test_score_equals_the_sampling_frequency_when_a_line_break_ends_a_message(speaker, rounds):
    samples = sample_messages(speaker, rounds, allow_line_breaks=False)
    greedy_messages = speaker.speak(rounds.context, rounds.target, Decoding(MAX_WORDS), make_dice(ROUND_COUNT))
    match_count = sum(samples[index].texts().count(text) for index, text in enumerate(greedy_messages.texts()))
    probabilities = speaker.score(rounds.context, rounds.target, greedy_messages, MAX_WORDS).exp()
    assert probabilities.mean() == pytest.approx(match_count / (ROUND_COUNT * SAMPLE_COUNT), abs=0.012)


@torch.no_grad()
def test_multiline_message_has_nonzero_probability_only_without_max_words(colors, speaker, rounds):
    messages = colors.read(["blue ~ dark"] * ROUND_COUNT)
    assert speaker.score(rounds.context, rounds.target, messages).isfinite().all()
    assert speaker.score(rounds.context, rounds.target, messages, MAX_WORDS).isneginf().all()
