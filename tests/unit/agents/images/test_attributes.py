"""The attribute speakers and listeners of the image game."""

from dataclasses import replace

import pytest
import torch
from helpers import make_dice, run_speaker

from refgame.agents import Decoding, load_listener, load_speaker
from refgame.experiments import crossplay
from refgame.games import Context, ImageGame


@pytest.fixture(autouse=True)
def _disable_gradients():
    with torch.no_grad():
        yield


def describe_first_candidates(game, context):
    target = torch.zeros(len(context), dtype=torch.long)
    return load_speaker("s0", game).speak(context, target, Decoding(1), make_dice(len(context)))


def test_s0_ignores_the_distractor(images):
    context = images.deal(make_dice(50)).get_target_first_context()
    target_features, distractor_features = context.features.unbind(1)
    swapped_context = Context(torch.stack([target_features, distractor_features.roll(1, 0)], 1))
    expected = describe_first_candidates(images, context).texts()
    assert describe_first_candidates(images, swapped_context).texts() == expected


@pytest.mark.parametrize("name", ["l0", "dan"])
def test_listener_ignores_candidate_ids(images, name):
    context = images.deal(make_dice(50)).get_target_first_context()
    messages = describe_first_candidates(images, context)
    listener = load_listener(name, images)
    with_ids = listener.listen(context, messages, make_dice(50))
    without_ids = listener.listen(replace(context, ids=None), messages, make_dice(50))
    assert torch.allclose(with_ids, without_ids, atol=1e-5)


@pytest.mark.parametrize("name", ["s0", "tuned", "dan"])
def test_log_probability_is_nonpositive_and_decreases_with_more_attributes(images, name):
    speaker = load_speaker(name, images)
    rounds = images.deal(make_dice(200))
    greedy_texts = run_speaker(images, speaker, rounds, make_dice(200)).texts()

    def score_template(template):
        messages = images.read([template.format(text) for text in greedy_texts])
        return speaker.score(rounds.context, rounds.target, messages)

    log_probs = score_template("{0}")
    assert (log_probs <= 0).all()
    assert (score_template("{0}, {0}") < log_probs - 20).all()
    assert (score_template("{0}, has_tail, made_of_wood") <= log_probs + 1e-6).all()


def test_longer_s1_messages_are_more_informative():
    target_probabilities = {}
    for max_words in (1, 3):
        game = ImageGame(context_size=4, max_words=max_words)
        rounds = game.deal(make_dice(100))
        messages = run_speaker(game, load_speaker("s1", game), rounds, make_dice(100))
        for attributes in map(game.tokenize, messages.texts()):
            assert len(set(attributes)) == len(attributes)
            assert len(attributes) <= max_words

        log_probs = load_listener("l0", game).listen(rounds.context, messages, make_dice(100))[:, 0]
        target_probabilities[max_words] = log_probs[range(100), rounds.target].exp().mean()
    assert target_probabilities[3] > target_probabilities[1] + 0.2


@pytest.mark.slow
@pytest.mark.data("visa")
def test_s1_discriminates_close_photos_better_than_s0(images):
    pairs = crossplay(images, ["s0", "s1"], ["visa"], judges=False)["pairs"]
    s0 = pairs["s0"]["visa"]
    s1 = pairs["s1"]["visa"]
    assert s1["success"] >= 0.86
    assert s1["by_condition"]["close"] >= s0["by_condition"]["close"] + 0.05
