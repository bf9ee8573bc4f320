"""Word-level metrics of colour messages: misuse of colour terms, and Monroe et al.'s speaker behaviour."""

import pytest
import torch

from refgame.baselines.colors.behaviour import compute_speaker_behavior_metrics
from refgame.baselines.colors.word_colors import compute_drift_and_misuse
from refgame.experiments import play
from refgame.games.rounds import gather_rows


def test_misuse_counts_only_bare_color_terms_outside_their_range(colors):
    context = colors.make_context([[colors.parse_candidate(name, None) for name in ("#807f7f", "#2020df", "navy")]])
    grey, blue, navy = context.features[0]
    counted_uses = [("grey", grey)] * 90 + [("grey", blue)] * 30 + [("blue", blue)] * 80
    ignored_uses = [("not grey", blue), ("darker", grey), ("red", navy)] * 100
    texts, targets = zip(*counted_uses, *ignored_uses, strict=True)

    metrics = compute_drift_and_misuse(colors, [text.split() for text in texts], torch.stack(targets), False)
    assert metrics["misuse"] == 30 / 200
    assert metrics["misuse_by_word"] == {"grey": 30 / 120, "blue": 0}


@pytest.mark.slow
def test_tuned_speaker_has_less_than_twice_the_human_misuse(colors, corpus):
    rounds = corpus["dev"]
    messages = [colors.tokenize(text) for text in rounds.said]
    targets = gather_rows(rounds.context.features, rounds.target)
    human_misuse = compute_drift_and_misuse(colors, messages, targets, False)["misuse"]
    assert 0.01 < human_misuse < 0.02
    assert play(colors, "tuned", "l0", judges=False)["language"]["misuse"] < 2 * human_misuse


def test_speaker_behavior_counts_words_comparatives_negations_and_superlatives():
    messages = [("far", text) for text in ("the redder one", "not the other", "muddiest", "bluer , not grey")]
    metrics = compute_speaker_behavior_metrics(messages, ["far"], {"red", "muddy", "blue", "other"})
    assert [values_by_condition["far"] for values_by_condition in metrics.values()] == [2.75, 0.5, 0.25, 0.5]
