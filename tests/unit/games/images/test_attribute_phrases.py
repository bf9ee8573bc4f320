"""The image game translates attribute names to and from English."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refgame.agents import load_speaker
from refgame.app.notebook import ask_listener, ask_speaker
from refgame.experiments import play
from refgame.games.images.attribute_phrases import _load_attribute_names

SIGNED_ATTRIBUTES = st.tuples(
    st.sampled_from(["", "not "]), st.from_regex(r"[a-z]{1,5}_[a-z_()-]{1,9}", fullmatch=True)
).map("".join)


@pytest.fixture(scope="module")
def speaker_words(images):
    """Every attribute name, followed by every negated one."""
    return load_speaker("s0", images).vocabulary.words[1:]


@pytest.fixture(scope="module")
def hammer_and_duck(images):
    return [next(name for name in images.photos if name.startswith(f"{concept}/")) for concept in ("hammer", "duck")]


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.lists(SIGNED_ATTRIBUTES))
def test_signed_attributes_round_trip_through_the_tokenizer(images, words):
    assert images.tokenize(", ".join(words)) == words
    assert images.tokenize(" ".join(words).upper()) == words


def test_attribute_list_matches_the_pretrained_vocabulary(speaker_words):
    assert speaker_words[: len(speaker_words) // 2] == _load_attribute_names()


def test_every_attribute_round_trips_through_english(images, speaker_words):
    for word in speaker_words:
        english = images.renderer.to_natural_language(word)
        assert "_" not in english
        assert images.tokenize(english) == [word]


def test_negation_extends_over_or(images):
    tokens = images.tokenize("It has no wings or legs, and isn’t very large")
    assert tokens[:2] == ["not has_wings", "not has_legs"]


def test_negation_ends_with_its_clause(images):
    assert images.tokenize("not a bird it has wheels")[-1] == "has_wheels"


@pytest.mark.parametrize(
    "text", ["doesnt swim", "isnt red", "cant fly", "unable to fly", "non-metal", "has no legs, wings or tail"]
)
def test_informal_negation_parses_to_negated_attributes(images, text):
    tokens = images.tokenize(text)
    assert tokens
    for token in tokens:
        assert token.startswith("not ")
        assert "_" in token


@pytest.mark.parametrize(
    ("message", "expected_choice"), [("has feathers", 1), ("doesn't swim", 0), ("It is made of metal.", 0)]
)
def test_listener_accepts_english(images, hammer_and_duck, message, expected_choice):
    assert ask_listener(images, "l0", hammer_and_duck, message).choice == expected_choice


def test_speaker_message_is_displayed_in_english(images, hammer_and_duck):
    response = ask_speaker(images, "s0", hammer_and_duck, 1)
    assert "_" in response.message
    assert "_" not in repr(response)


def test_attribute_counts_as_one_word(images):
    assert play(images, "s0", "l0", episodes=5, judges=False)["words"] == 1
