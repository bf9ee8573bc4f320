"""The parser of ViSA's concept attributes."""

import pytest

from refgame.games.images.visa import load_visa


@pytest.mark.data("visa")
def test_load_visa_reads_every_concept_and_attribute():
    concepts = load_visa()
    attributes = {attribute for concept in concepts.values() for attribute in concept.attributes}
    assert len(concepts) == 490
    assert len(attributes) == 682
    # These surround a <no_evidence/> element.
    assert {"has_stick", "made_of_bamboo", "made_of_fiberglass"} <= concepts["kite"].attributes
    assert "has_pads" in concepts["earmuffs"].attributes
    assert "has_pads" not in concepts["belt"].attributes
    assert concepts["belt"].attributes
