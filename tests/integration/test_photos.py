"""The image game encodes a user's photo files."""

from pathlib import Path

import pytest
import torch
from helpers import DATA_DIRECTORY, load_results, skip_without_model

from refgame.utils.huggingface import encode_photos


@pytest.mark.slow
@pytest.mark.data("photos")
def test_photo_files_get_the_packaged_features_and_are_cached(cli, images, monkeypatch):
    album = images.album
    skip_without_model(album.encoder)
    photo_indices = [0, 3000]
    paths = [DATA_DIRECTORY / "photos" / album.photos[index] for index in photo_indices]
    Path("rounds.csv").write_text(f"target,distractor1\n{paths[0]},{paths[1]}")

    run_directory = cli("game=images", "rounds=rounds.csv")
    assert load_results(run_directory)["judges"] == {}
    assert "url(data:image/" in (run_directory / "report.html").read_text()

    monkeypatch.setattr("refgame.utils.huggingface.load_frozen_model", None)  # a cache miss now raises
    features = encode_photos(paths, album.encoder)
    assert torch.cosine_similarity(features, album.features[photo_indices]).min() > 0.999
    assert load_results(cli("game=images", f"rounds={run_directory}/episodes.jsonl"))["episodes"] == 1
