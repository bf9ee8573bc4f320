"""Colour conversions and distances agree with published values."""

import csv

import pytest
import torch
from helpers import DATA_DIRECTORY

from refgame.games.colors.corpora import ENGLISH_CORPUS
from refgame.games.colors.sampling import compute_rounded_distance
from refgame.games.colors.space import compute_ciede2000, convert_hsl_to_rgb, convert_rgb_to_lab


def parse_hsl_colors(row):
    """Return the `[candidate][channel]` HSL values of a corpus `row`, with the target first."""
    patch_by_status = {row[f"{patch}Status"]: patch for patch in ("click", "alt1", "alt2")}
    patches = [patch_by_status[status] for status in ("target", "distr1", "distr2")]
    return [[float(row[f"{patch}Col{channel}"]) for channel in "HSL"] for patch in patches]


def test_ciede2000_matches_sharmas_test_pairs():
    first_lab = torch.tensor([[50, 2.6772, -79.7751], [50, 0, 0], [50, 2.5, 0], [60.2574, -34.0099, 36.2677]])
    second_lab = torch.tensor([[50, 0, -82.7485], [50, -1, 2], [73, 25, -18], [60.4626, -34.1751, 39.4387]])
    distances = compute_ciede2000(first_lab, second_lab)
    assert distances.tolist() == pytest.approx([2.0425, 2.3669, 27.1492, 1.2644], abs=1e-3)


@pytest.mark.slow
@pytest.mark.data("colors")
def test_distances_match_those_stored_in_the_corpus():
    with (DATA_DIRECTORY / ENGLISH_CORPUS.relative_path).open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    distance_columns = ("targetD1Diff", "targetD2Diff", "D1D2Diff")
    expected = torch.tensor([[float(row[column]) for column in distance_columns] for row in rows])

    hsl = torch.tensor([parse_hsl_colors(row) for row in rows]).double() / torch.tensor([360, 100, 100])
    lab = convert_rgb_to_lab(convert_hsl_to_rgb(hsl)).round().float()
    actual = compute_rounded_distance(lab[:, [0, 0, 1]], lab[:, [1, 2, 2]])
    assert (actual == expected).float().mean() > 0.9995
