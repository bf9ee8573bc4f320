"""Image features that releases 0.1.0 and 0.2.0 cached on disk are still found, so no model is loaded for them."""

import hashlib

import pytest
import torch
from PIL import Image

from refgame.utils.contrastive import embed_pictures
from refgame.utils.huggingface import encode_images, encode_photos

ENCODER = "example/encoder"
REVISION = "0123abc"
CACHED_FEATURES = torch.tensor([[1.0, 2.0, 3.0]])


@pytest.fixture
def write_cache_entry(tmp_path, monkeypatch):
    """Return a function that stores `CACHED_FEATURES` for the bytes `content` in `namespace`, as the releases did."""
    monkeypatch.setenv("REFGAME_CACHE", str(tmp_path))
    monkeypatch.setattr("refgame.utils.huggingface.import_transformers", lambda: pytest.fail("cache miss"))

    def write_entry(namespace, content):
        directory = tmp_path / "features" / hashlib.sha256(namespace.encode()).hexdigest()[:16]
        directory.mkdir(parents=True)
        (directory / f"{hashlib.sha256(content).hexdigest()}.f32").write_bytes(CACHED_FEATURES.numpy().tobytes())

    return write_entry


@pytest.mark.parametrize(("encode_files", "prefix"), [(encode_photos, ""), (embed_pictures, "contrastive ")])
def test_image_files_are_cached_by_content_encoder_and_revision(write_cache_entry, tmp_path, encode_files, prefix):
    path = tmp_path / "photo.png"
    Image.new("RGB", (4, 4), "red").save(path)
    write_cache_entry(f"{prefix}{ENCODER} {REVISION}", path.read_bytes())
    assert torch.equal(encode_files([path], ENCODER, REVISION, "cpu"), CACHED_FEATURES)


def test_decoded_images_are_cached_by_their_pixels(write_cache_entry):
    image = Image.new("RGB", (4, 4), "red")
    write_cache_entry("shapes", image.tobytes())
    features = encode_images([image], ENCODER, REVISION, "shapes", load_model=None, encode_batch=None)
    assert torch.equal(features, CACHED_FEATURES)
