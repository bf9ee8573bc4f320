"""The paper's rule for the pilot's pairs."""

from refgame.baselines.images.pilot_pairs import build_pilot_pairs
from refgame.games.pictures.captions import Caption


def build_pairs(rows, attributes, seed=0):
    """Return (referent, context, attribute) for `rows`, each a photo id and an expression."""
    expressions = [Caption(f"region{index}", text) for index, (_, text) in enumerate(rows)]
    pairs = build_pilot_pairs(expressions, [photo_id for photo_id, _ in rows], attributes, seed)
    return [(pair.referent.text, pair.context.text, pair.attribute) for pair in pairs]


def test_context_has_the_most_shared_words_among_other_photos_without_the_attribute():
    rows = [
        ("A", "big Red car"),
        ("A", "big car"),  # in the same photo
        ("B", "a big red car"),  # names the attribute
        ("C", "big old car"),
        ("D", "small car"),
    ]
    assert ("big Red car", "big old car", "is_red") in build_pairs(rows, ["is_red"])


def test_word_names_attributes_with_any_of_three_prefixes():
    rows = [("A", "grey wood wheels, flies"), ("B", "cat")]
    attributes = ["is_gray", "made_of_wood", "has_wheels", "is_red", "beh_-_flies", "has_4_wheels"]
    assert [attribute for _, _, attribute in build_pairs(rows, attributes)] == attributes[:3]


def test_seed_selects_at_most_twenty_pairs_per_attribute():
    rows = [(str(index), f"red thing{index}") for index in range(50)] + [("other", "cat")]
    assert len(build_pairs(rows, ["is_red"])) == 20
    assert build_pairs(rows, ["is_red"]) == build_pairs(rows, ["is_red"])
    assert build_pairs(rows, ["is_red"]) != build_pairs(rows, ["is_red"], seed=1)


def test_referent_without_a_possible_context_has_no_pair():
    assert build_pairs([("A", "red car"), ("A", "car"), ("B", "red bus")], ["is_red"]) == [("red bus", "car", "is_red")]
