"""`RSA(proposer=...)` selects the same proposer as `rsa.proposer=` and the argument `proposer`."""

import pytest
from helpers import make_dice

from refgame.agents import RSA, load_listener, load_speaker, play_rounds, pragmatic
from refgame.experiments import play
from refgame.games import InputError


@pytest.mark.parametrize("rsa", [RSA(proposer="random"), {"speaker": RSA(proposer="random")}])
def test_play_uses_the_proposer_of_an_rsa_object(colors, rsa):
    def get_messages(rsa):
        return play(colors, "s1", "l0", episodes=8, judges=False, rsa=rsa)["language"]["common_messages"]

    assert get_messages(rsa) == get_messages({"proposer": "random"})
    assert get_messages(rsa) != get_messages(None)


def test_load_speaker_uses_a_proposer_object(colors):
    proposer = load_speaker("tuned", colors)
    speaker = load_speaker("s1", colors, RSA(alpha=2, proposer=proposer))
    assert speaker.proposer is proposer

    dice = make_dice(5)
    rounds = colors.deal(dice)
    reference = load_speaker("s1", colors, RSA(alpha=2), proposer)
    expected = play_rounds(colors, reference, "l0", rounds, dice).messages.texts()
    assert play_rounds(colors, speaker, "l0", rounds, dice).messages.texts() == expected


def test_two_proposers_are_rejected(colors):
    with pytest.raises(InputError, match="proposer"):
        load_speaker("s1", colors, RSA(proposer="tuned"), proposer="s0")
    with pytest.raises(InputError, match="proposer"):
        pragmatic(load_listener("l0", colors), 1, load_speaker("s0", colors), 12, RSA(proposer="tuned"))


def test_unused_proposer_is_rejected(colors):
    with pytest.raises(InputError, match="rsa.proposer"):
        play(colors, "s0", "l0", episodes=2, rsa=RSA(proposer="tuned"))
