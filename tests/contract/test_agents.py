"""Properties that hold for every speaker and listener."""

from collections import Counter

import pytest
import torch
from helpers import make_dice, run_listener, run_speaker

from refgame.agents import Decoding, load_judges, load_listener, load_speaker, play_rounds
from refgame.agents.base import Alternatives
from refgame.agents.colors.peephole import PeepholeSpeaker
from refgame.experiments import play
from refgame.games import ColorGame, InputError, load_game

LISTENER_NAMES = ["l0", "l1", "best", "judge:quadratic", "judge:contrast", "judge:transformer"]


@pytest.fixture(autouse=True)
def _disable_gradients():
    with torch.no_grad():
        yield


def load_listener_or_judge(name, game):
    if name.startswith("judge:"):
        return load_judges(game)[name.removeprefix("judge:")]
    return load_listener(name, game)


def test_uniform_listener_is_at_chance_on_sampled_rounds(colors):
    results = play(colors, "random", "random", episodes=15_000, judges=False)
    assert results["success"] == pytest.approx(1 / 3, abs=0.015)


@pytest.mark.slow
def test_uniform_listener_is_at_chance_on_corpus_rounds(colors, corpus):
    results = play(colors, "random", "random", rounds=corpus["dev"], judges=False)
    assert results["success"] == pytest.approx(1 / 3, abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("name", LISTENER_NAMES)
def test_listener_cannot_infer_the_target_from_unrelated_or_empty_messages(colors, corpus, name):
    listener = load_listener_or_judge(name, colors)
    rounds = corpus["dev"][:5000].shuffle_candidates(make_dice(5000))

    unrelated_messages = colors.read(corpus["dev"].said[5000:10000])
    outcome = run_listener(listener, rounds, unrelated_messages, make_dice(5000))
    assert outcome.success.float().mean() == pytest.approx(1 / 3, abs=0.03)

    outcome = run_listener(listener, rounds, colors.read([""] * 5000), make_dice(5000))
    assert outcome.success.float().mean() < 0.41


@pytest.mark.slow
def test_target_index_of_the_speaker_is_uninformative_to_the_listener(colors):
    class IndexAgent:
        def speak(self, candidates, target):
            return str(target)

        def listen(self, candidates, message):
            return [index == int(message) for index in range(len(candidates))]

    results = play(colors, IndexAgent(), IndexAgent(), judges=False)
    assert results["success"] == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize("name", [*LISTENER_NAMES, "l2", "l3"])
def test_listener_is_equivariant_to_candidate_order(colors, name):
    listener = load_listener_or_judge(name, colors)
    context = colors.deal(make_dice(30)).context
    permutation = make_dice(30, seed=1).sample_permutation(3)
    messages = colors.read(["the darker one", "dull green", "not pink"] * 10)
    if name in ("l2", "l3"):  # the sampled alternatives depend on the order
        fixed_alternatives = Alternatives(listener.generate_alternatives(context, make_dice(30)).messages)
        listener.generate_alternatives = lambda *_: fixed_alternatives

    original = listener.listen(context, messages, make_dice(30))[:, 0].exp()
    permuted = listener.listen(context.reorder_candidates(permutation), messages, make_dice(30))[:, 0].exp()
    assert torch.allclose(permuted, original.gather(1, permutation), atol=1e-4)


@pytest.mark.parametrize("name", [*LISTENER_NAMES, "l2", "le"])
def test_listener_is_invariant_to_padding(colors, name):
    listener = load_listener_or_judge(name, colors)
    context = colors.deal(make_dice(2)).context
    unpadded = listener.listen(context[:1], colors.read(["dark blue"]), make_dice(1))
    padded = listener.listen(context, colors.read(["dark blue", "very " * 59 + "blue"]), make_dice(2))
    assert torch.allclose(unpadded[0].exp(), padded[0].exp(), atol=1e-5)


@pytest.mark.parametrize("name", ["s0", "s1", "best", "tuned", "random"])
def test_speaker_sends_one_word_if_max_words_is_one(name):
    game = ColorGame(max_words=1)
    rounds = game.deal(make_dice(200))
    messages = run_speaker(game, load_speaker(name, game), rounds, make_dice(200), sample=True)
    assert (messages.lengths == 1).all()


def test_max_words_of_zero_is_rejected():
    with pytest.raises(InputError, match="max_words=0"):
        ColorGame(max_words=0)


@pytest.mark.parametrize(
    ("game_name", "name"),
    [
        ("colors", "s0"),
        ("colors", "best"),
        ("colors", "peephole"),
        pytest.param("images", "s0", marks=pytest.mark.slow),
    ],
)
def test_sample_frequencies_match_the_speakers_scores(game_name, name):
    game = load_game(game_name, max_words=2)
    speaker = PeepholeSpeaker(["a", "b", "c"]) if name == "peephole" else load_speaker(name, game)
    rounds = game.deal(make_dice(1, seed=3))
    sample_count = 20_000
    messages = speaker.speak(rounds.context, rounds.target, Decoding(2, sample=True, count=sample_count), make_dice(1))

    for text, count in Counter(messages.texts()).most_common(5):
        expected = speaker.score(rounds.context, rounds.target, game.read([text]), 2).exp().item()
        standard_error = (expected / sample_count) ** 0.5
        assert count / sample_count == pytest.approx(expected, abs=4.5 * standard_error)


@pytest.mark.slow
@pytest.mark.parametrize("context_size", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_agents_support_any_context_size(context_size):
    game = ColorGame(context_size=context_size)
    rounds = game.deal(make_dice(200))
    outcome = play_rounds(game, load_speaker("s1@best", game), load_listener("best", game), rounds, make_dice(200))
    assert outcome.success.float().mean() > 0.75
