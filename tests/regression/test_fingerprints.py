"""The fingerprints that are derived from a task's fields keep the keys and values that stored runs have."""

from refgame.experiments.fingerprints import compute_settings_fingerprint, compute_training_fingerprint
from refgame.experiments.papers.settings import CompareSettings, ReproduceSettings
from refgame.experiments.supervised.settings import TrainSettings


def drop_none_values(fingerprint):
    """Return `fingerprint` without its None values, which match a key that a stored run lacks."""
    return {key: value for key, value in fingerprint.items() if value is not None}


def test_training_fingerprint(colors):
    fingerprint = compute_training_fingerprint(colors, TrainSettings(epochs=2, device="cpu"))
    expected_settings = {"model": "l0", "seed": 0, "epochs": 2, "recipe": "ours"}
    assert drop_none_values(fingerprint) == expected_settings | colors.provenance.build_origin()


def test_reproduction_fingerprint(colors):
    fingerprint = compute_settings_fingerprint(colors, ReproduceSettings(split="dev"))
    assert drop_none_values(fingerprint) == {"game": "colors", "seed": 0, "split": "dev", "recipe": "ours"}


def test_comparison_fingerprint(colors):
    fingerprint = compute_settings_fingerprint(colors, CompareSettings(shares=[0.5], episodes=9, workers=2))
    assert drop_none_values(fingerprint) == {"game": "colors", "seed": 0, "seeds": 3, "shares": [0.5], "episodes": 9}
