"""The pretrained colour speakers."""

import pytest
import torch
from helpers import make_dice, run_speaker

from refgame.agents import load_speaker
from refgame.agents.base import call_score
from refgame.agents.colors.speakers import SequenceSpeaker
from refgame.experiments import crossplay
from refgame.games import ColorGame


def test_speaker_and_game_count_words_alike():
    game = ColorGame(max_words=3)
    assert game.read(["dark blue", "very dark blue", ""]).lengths.flatten().tolist() == [2, 3, 0]

    messages = run_speaker(game, load_speaker("s0", game), game.deal(make_dice(3000)), make_dice(3000), sample=True)
    assert messages.lengths.max() == 3

    keep_mask = torch.tensor([". ." not in text for text in messages.texts()])  # the papers' tokenizer merges ". ."
    assert torch.equal(game.read(messages.texts()).lengths[keep_mask], messages.lengths[keep_mask])


@pytest.mark.slow
def test_sampled_messages_contain_only_vocabulary_words(colors):
    s0 = load_speaker("s0", colors)
    messages = run_speaker(colors, s0, colors.deal(make_dice(2000)), make_dice(2000), sample=True, count=50)
    assert messages.tokens.max() < len(s0.vocabulary)
    assert messages.lengths.min() >= 1
    is_word = messages.tokens != 0
    assert (is_word[..., 1:] <= is_word[..., :-1]).all()  # no word follows padding
    assert {"<unk>", "<s>", "</s>", ""}.isdisjoint(s0.vocabulary.words[1:])


def test_unknown_words_score_below_known_words_and_decrease_with_length(colors):
    context = colors.make_context([[colors.parse_candidate(name, None) for name in ("#19e6c4", "red", "yellow")]])
    messages = colors.read(["turquoise", "red", "xq", "xqzzy", "xqzzyxqzzy"]).rearrange_batch("m 1 -> 1 m")
    [log_probs] = load_speaker("s0", colors).score(context, torch.tensor([0]), messages).tolist()
    assert log_probs == sorted(log_probs, reverse=True)


def test_subclass_scores_unknown_words_as_its_parent(colors):
    class EmptySubclass(SequenceSpeaker):
        pass

    parent = load_speaker("s0", colors)
    child = EmptySubclass(**parent.config).eval()
    child.load_state_dict(parent.state_dict())
    rounds = colors.deal(make_dice(1))
    messages = colors.read(["dark zzyzx blue"])

    expected = parent.score(rounds.context, rounds.target, messages)
    assert call_score(child, rounds.context, rounds.target, messages) == expected


@pytest.mark.slow
def test_judged_success_and_language_of_the_pretrained_speakers(colors):
    pairs = crossplay(colors, ["s0", "s1", "tuned"], ["l0"])["pairs"]
    s0, s1, tuned = (pairs[name]["l0"] for name in ("s0", "s1", "tuned"))
    assert s0["judged_success"] < 0.88
    assert s1["judged_success"] > 0.93
    assert tuned["judged_success"] >= 0.95
    assert tuned["words"] <= 3
    assert tuned["language"]["distinct_messages"] > 0.8 * s0["language"]["distinct_messages"]
    assert tuned["language"]["drift"] < 8
