"""The components that reports share."""

from refgame.experiments.reporting.components import make_unique_label


def test_unique_label_differs_from_every_condition():
    conditions = ["all", "all conditions together"]
    assert make_unique_label("all", conditions) not in conditions
