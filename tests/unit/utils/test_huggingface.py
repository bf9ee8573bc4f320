"""Photo features depend only on the file and the encoder's weights."""

import json

import pytest
import torch
from PIL import Image

from refgame.games import Album, InputError
from refgame.games.images.visa import Concept
from refgame.utils.huggingface import encode_photos, import_transformers, resolve_model_revision

pytestmark = pytest.mark.slow


@pytest.fixture
def photo_path(tmp_path):
    path = tmp_path / "photos" / "cat" / "1.png"
    path.parent.mkdir(parents=True)
    image = Image.new("RGB", (40, 20), "white")
    image.paste("#c83232", (0, 0, 20, 20))
    image.save(path)
    return path


def write_random_encoder(directory, architecture="ViT", dtype=torch.float32, seed=0):
    """Save a small vision model with random weights to `directory`, and return its `encoder=` value."""
    transformers = import_transformers()
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = getattr(transformers, f"{architecture}Config")(**sizes, image_size=32, patch_size=8)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = getattr(transformers, f"{architecture}Model")(config)
    model.to(dtype).save_pretrained(directory)

    processor_config = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    (directory / "preprocessor_config.json").write_text(json.dumps(processor_config))
    return str(directory)


def test_album_skips_other_files_but_rejects_an_unreadable_photo(photo_path, tmp_path):
    concepts = {"cat": Concept("animals", (), frozenset())}
    encoder = write_random_encoder(tmp_path / "encoder")
    photo_path.with_name("Thumbs.db").write_bytes(b"not an image")
    assert Album.from_photos(tmp_path / "photos", concepts, encoder).photos == ["cat/1.png"]

    photo_path.with_name("2.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(InputError, match="2.HEIC cannot be read"):
        Album.from_photos(tmp_path / "photos", concepts, encoder)


def test_changed_weights_invalidate_the_cache_and_the_revision(photo_path, tmp_path):
    encoder = write_random_encoder(tmp_path / "encoder")
    old_features = encode_photos([photo_path], encoder)
    old_revision = resolve_model_revision(encoder)

    write_random_encoder(tmp_path / "encoder", seed=1)
    assert not torch.allclose(encode_photos([photo_path], encoder), old_features, atol=0.01)
    with pytest.raises(InputError, match="encoder .*has changed"):
        encode_photos([photo_path], encoder, old_revision)


@pytest.mark.parametrize(("architecture", "dtype"), [("ViTMAE", torch.float32), ("ViT", torch.bfloat16)])
def test_masking_and_bfloat16_encoders_give_deterministic_float32_features(photo_path, tmp_path, architecture, dtype):
    encoder = write_random_encoder(tmp_path / "encoder", architecture, dtype)
    copy_path = photo_path.with_suffix(".bmp")  # the same pixels in other bytes, so that it is not a cache hit
    with Image.open(photo_path) as image:
        image.save(copy_path)
    first_features, second_features = encode_photos([photo_path, copy_path], encoder)
    assert first_features.dtype == torch.float32
    assert torch.allclose(first_features, second_features, atol=1e-5)
    assert first_features.std() > 0.1


@pytest.mark.parametrize(
    ("config_overrides", "expected_message"),
    [({"num_hidden_layers": 2}, "weights"), ({"model_type": "timm_wrapper", "architecture": "resnet18"}, "timm")],
)
def test_unusable_encoder_raises_a_one_line_error(photo_path, tmp_path, config_overrides, expected_message):
    encoder = write_random_encoder(tmp_path / "encoder")
    config_path = tmp_path / "encoder" / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | config_overrides))
    with pytest.raises(InputError, match=f"^[^\n]*{expected_message}[^\n]*$"):
        encode_photos([photo_path], encoder)
