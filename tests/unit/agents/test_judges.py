"""Selection of the judges for a set of rounds."""

from refgame.agents import load_judges
from refgame.experiments import play


def test_judges_are_excluded_from_the_games_that_they_were_trained_on(colors, corpus):
    assert load_judges(colors, corpus["dev"][:10]) == {}
    assert len(load_judges(colors, corpus["train"])) == 3
    assert len(load_judges(colors, corpus["test"])) == 3


def test_image_judges_are_excluded_if_messages_contain_no_attribute(images):
    class FreeTextSpeaker:
        def speak(self, candidates, target, ids):
            return "Looks like some tasty clementine"

    results = play(images, FreeTextSpeaker(), "l0", episodes=20)
    assert results["judges"] == {}
    assert results["unknown_messages"] == 20
    assert results["words"] == 5
