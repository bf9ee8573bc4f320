"""Loading of Hugging Face models, and extraction of image features with a disk cache.

Throughout, `model` and `encoder` are a hub id or a local directory, and `revision` identifies the weights. A
`revision` of None stands for the result of `resolve_model_revision`.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .downloads import compute_sha256, get_cache_directory
from .errors import InputError, summarize_error
from .images import open_photo
from .io import write_atomic
from .progress import show_progress
from .regions import join_region, split_region

# Hub id -> commit, for the models that produced the shipped features and weights.
PINNED_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "google/siglip-so400m-patch14-384": "9fdffc58afc957d1a03a25b10dba0329ab15c2a3",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
_IMAGE_BATCH_SIZE = 16


def import_transformers() -> ModuleType:
    """Import and return the optional `transformers` package, with its warnings and progress bars disabled."""
    try:
        import transformers
    except ImportError:
        raise InputError(
            "Hugging Face models require the transformers package: pip install transformers sentencepiece"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@contextmanager
def wrap_model_errors(model: str) -> Iterator[None]:
    """Convert any exception raised in the block to an `InputError` that names `model`.

    `transformers` has no specific exception type for an incompatible model.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the model {model} could not be used: {summarize_error(error)}") from None


def resolve_model_revision(model: str) -> str:
    """Return an identifier of the weights of `model`: its hub commit, or for a directory the hash of its files."""
    if Path(model).is_dir():
        paths = sorted(path for path in Path(model).iterdir() if path.is_file() and not path.name.startswith("."))
        return hashlib.sha256("".join(map(compute_sha256, paths)).encode()).hexdigest()
    if model in PINNED_REVISIONS:
        return PINNED_REVISIONS[model]
    with wrap_model_errors(model):
        config_path = Path(import_transformers().utils.cached_file(model, "config.json"))
        return config_path.parent.name  # the hub's cache stores it as snapshots/COMMIT/config.json


def load_pretrained(class_name: str, model: str, revision: str | None = None, **kwargs: Any) -> Any:
    """Load `model` with the `transformers` class `class_name`, such as `AutoModel`, passing `kwargs` on."""
    with wrap_model_errors(model):
        from_pretrained = getattr(import_transformers(), class_name).from_pretrained
        return from_pretrained(model, revision=revision or resolve_model_revision(model), **kwargs)


def iter_pixel_batches(
    images: Sequence[Path | Image.Image], model: str, revision: str | None = None, **processor_options: Any
) -> Iterator[Tensor]:
    """Yield `images` in batches `[image, channel, row, column]`, from `model`'s processor with `processor_options`."""
    processor = load_pretrained("AutoImageProcessor", model, revision)
    with show_progress("encoding photos", len(images)) as advance_progress:
        for batch in batched(images, _IMAGE_BATCH_SIZE, strict=False):
            decoded_images = [open_photo(image) if isinstance(image, Path) else image for image in batch]
            with wrap_model_errors(model):
                inputs = processor(
                    decoded_images, return_tensors="pt", input_data_format="channels_last", **processor_options
                )
                pixels = inputs.pixel_values
            yield pixels
            advance_progress(len(batch))


def encode_images(
    images: Sequence[Path | Image.Image],
    encoder: str,
    revision: str | None,
    namespace: str,
    load_model: Callable[[], Any],
    encode_batch: Callable[[Any, Tensor], Tensor],
    **processor_options: Any,
) -> Tensor:
    """Return float32 features `[image, feature]` on the CPU. They are cached on disk by `namespace` and image content.

    Args:
        images: the paths of image files or of their regions, or RGB images.
        encoder, revision: the model whose image processor is used.
        namespace: identifies the model and method that produce the features. Changing it discards users' caches.
        load_model: returns the model. It is called only if there is a cache miss.
        encode_batch: maps that model and CPU pixels `[image, channel, row, column]` to features `[image, feature]`.
        processor_options: passed to the image processor.
    """
    if revision and Path(encoder).is_dir() and revision != resolve_model_revision(encoder):
        raise InputError(f"the encoder {encoder} has changed since it made the album's features: train again")

    def encode_uncached(indices: list[int]) -> Iterator[Tensor]:
        model = load_model()
        uncached_images = [images[index] for index in indices]
        for pixels in iter_pixel_batches(uncached_images, encoder, revision, **processor_options):
            with wrap_model_errors(encoder):
                features = encode_batch(model, pixels)
            yield from features.float().cpu()

    return load_or_compute_features(list(map(_hash_image, images)), namespace, encode_uncached)


def encode_photos(
    paths: Sequence[Path], encoder: str, revision: str | None = None, device: torch.device | str = "cpu"
) -> Tensor:
    """Return features `[photo, feature]` of the photos at `paths`, on the CPU.

    A photo's features are the encoder's first token concatenated with the mean of the other tokens. The model runs on
    `device`. Features are cached on disk by file content, `encoder` and `revision`.
    """
    revision = revision or resolve_model_revision(encoder)

    def load_model() -> Any:
        model = load_frozen_model(encoder, revision)
        model = getattr(model, "vision_model", model).to(device)
        model.config.mask_ratio = 0.0  # by default a masked autoencoder encodes only a random quarter of the patches
        return model

    def encode_batch(model: Any, pixels: Tensor) -> Tensor:
        tokens = model(pixel_values=pixels.to(device)).last_hidden_state
        if not tokens.isfinite().all():
            raise InputError(f"encoder={encoder} gives features that are not finite")
        if tokens.dim() == 4:  # a convolutional network's [photo, channel, row, column]
            tokens = tokens.flatten(2).mT  # [photo, token, channel]
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], -1)

    return encode_images(paths, encoder, revision, f"{encoder} {revision}", load_model, encode_batch)


def load_or_compute_features(
    keys: Sequence[str], namespace: str, compute_features: Callable[[list[int]], Iterable[Tensor]]
) -> Tensor:
    """Return features `[key, feature]` from the disk cache, after computing and storing the missing ones.

    Args:
        keys: the cache key of each item, such as its file's hash. It is used as a file name.
        namespace: identifies the model and method that produce the features.
        compute_features: maps the indices into `keys` of the cache misses to one float32 CPU vector each.
    """
    directory = get_cache_directory() / "features" / hashlib.sha256(namespace.encode()).hexdigest()[:16]
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{key}.f32" for key in keys]
    index_by_missing_path = {path: index for index, path in enumerate(paths) if not path.exists()}
    if index_by_missing_path:
        new_features = compute_features(list(index_by_missing_path.values()))
        for path, features in zip(index_by_missing_path, new_features, strict=True):
            write_atomic(path, features.numpy().tobytes())
    return torch.from_numpy(np.stack([np.fromfile(path, np.float32) for path in paths]))


def load_frozen_model(encoder: str, revision: str | None) -> Any:
    """Load `encoder` in float32 with gradients disabled. Raise `InputError` if its checkpoint lacks weights."""
    model, loading_info = load_pretrained("AutoModel", encoder, revision, dtype=torch.float32, output_loading_info=True)
    missing_keys = [key for key in loading_info["missing_keys"] if "pooler" not in key and "mask_token" not in key]
    if missing_keys:
        raise InputError(
            f"encoder={encoder} lacks weights such as {min(missing_keys)}, so its features would be random"
        )
    return model.requires_grad_(False)


def _hash_image(image: Path | Image.Image) -> str:
    """Return the SHA-256 of the file `image`, followed by any region's box; or that of its pixels if it is decoded."""
    if not isinstance(image, Path):
        return hashlib.sha256(image.tobytes()).hexdigest()
    path_text, box = split_region(image)
    return join_region(compute_sha256(Path(path_text)), box)
