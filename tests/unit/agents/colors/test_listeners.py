"""The pretrained colour listeners."""

import pytest
import torch
from helpers import make_dice, run_speaker

from refgame.agents import load_listener, load_speaker
from refgame.baselines.colors.xkcd import add_random_distractors, build_color_name_dataset, load_xkcd_names
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import compute_metrics, predict_log_probs


@torch.no_grad()
def evaluate_listener(game, name, dataset):
    return compute_metrics(predict_log_probs(load_listener(name, game), dataset), dataset.target)


def choose_colors(game, color_names, texts):
    """Return the index that the listener `best` selects among `color_names` for each of `texts`."""
    candidates = [game.parse_candidate(name, None) for name in color_names]
    context = game.make_context([candidates] * len(texts))
    log_probs = load_listener("best", game).listen(context, game.read(texts), make_dice(len(texts)))
    return log_probs[:, 0].argmax(-1).tolist()


@pytest.mark.parametrize(("name", "min_accuracy"), [("l0", 0.85), pytest.param("l1", 0.825, marks=pytest.mark.slow)])
def test_accuracy_on_human_dev_messages(colors, corpus, name, min_accuracy):
    metrics = evaluate_listener(colors, name, MessageDataset.from_rounds(colors, corpus["dev"]))
    assert metrics["accuracy"] > min_accuracy


@pytest.mark.slow
def test_accuracy_and_perplexity_of_best_on_human_dev_messages(colors, corpus):
    metrics = evaluate_listener(colors, "best", MessageDataset.from_rounds(colors, corpus["dev"]))
    assert metrics["accuracy"] > 0.9040
    assert metrics["perplexity"] < 1.30


def test_best_generalizes_to_held_out_xkcd_names(colors):
    train_names, held_out_names = load_xkcd_names()
    assert train_names.keys().isdisjoint(held_out_names)

    torch.manual_seed(0)
    indices = torch.arange(len(held_out_names)).repeat(30)
    dataset = add_random_distractors(build_color_name_dataset(colors, held_out_names)[indices], 2)
    assert evaluate_listener(colors, "best", dataset)["accuracy"] >= 0.85


def test_best_identifies_colors_outside_the_corpus_distribution(colors):
    palette = ["white", "black", "navy", "red", "gold", "forestgreen", "gray"]
    assert choose_colors(colors, palette, ["white", "black", "navy"]) == [0, 1, 2]
    assert choose_colors(colors, ["blue", "#cfe3ff", "navy"], ["the pale one"]) == [1]


@pytest.mark.parametrize("name", ["l0", "contrast"])
def test_batched_messages_give_the_same_log_probs_as_single_messages(colors, name):
    rounds = colors.deal(make_dice(40))
    messages = run_speaker(colors, load_speaker("s0", colors), rounds, make_dice(40), sample=True, count=60)
    listener = load_listener(name, colors)

    expected = [listener.listen(rounds.context, messages[:, index, None], make_dice(40)) for index in range(0, 60, 6)]
    with torch.no_grad():  # the inference path
        actual = listener.listen(rounds.context, messages, make_dice(40))[:, ::6]
    torch.testing.assert_close(actual, torch.cat(expected, 1), atol=3e-4, rtol=1e-4)
