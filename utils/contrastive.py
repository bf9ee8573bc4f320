"""Image and text embeddings from a contrastive Hugging Face model, such as SigLIP or CLIP.

Throughout, `encoder` is the model's hub id or directory, and `revision` identifies its weights.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .errors import InputError
from .huggingface import encode_images, load_frozen_model, load_pretrained, wrap_model_errors

_TEXT_BATCH_SIZE = 32
_MAX_CACHED_TEXTS = 50_000


def embed_pictures(paths: Sequence[Path], encoder: str, revision: str | None, device: torch.device | str) -> Tensor:
    """Return unit-norm embeddings `[picture, feature]` of the images at `paths`, on the CPU.

    The model runs on `device`. Embeddings are cached on disk by file content, `encoder` and `revision`.
    """

    def load_model() -> Any:
        return _load_contrastive_model(encoder, revision).to(device)

    def encode_batch(model: Any, pixels: Tensor) -> Tensor:
        return normalize(model.get_image_features(pixel_values=pixels.to(device)).pooler_output)

    return encode_images(paths, encoder, revision, f"contrastive {encoder} {revision}", load_model, encode_batch)


def embed_texts(texts: Sequence[str], encoder: str, revision: str | None, device: torch.device | str) -> Tensor:
    """Return embeddings `[text, feature]` of `texts` on `device`. They are cached in memory.

    They are scaled so that the dot product with a picture's embedding is the model's logit. A text that exceeds the
    model's maximum length is truncated.
    """
    cache = _get_text_cache(encoder, revision)
    if len(cache) > _MAX_CACHED_TEXTS:
        cache.clear()
    uncached_texts = [text for text in dict.fromkeys(texts) if text not in cache]
    for start in range(0, len(uncached_texts), _TEXT_BATCH_SIZE):
        batch = uncached_texts[start : start + _TEXT_BATCH_SIZE]
        model = _load_contrastive_model(encoder, revision).to(device)
        tokenizer = _load_tokenizer(encoder, revision)
        with wrap_model_errors(encoder):
            # SigLIP's embeddings are valid only for inputs padded to exactly this length.
            max_length = model.config.text_config.max_position_embeddings
            lowercase_texts = [text.lower() for text in batch]
            tokens = tokenizer(lowercase_texts, padding="max_length", max_length=max_length, truncation=True)
            embeddings = model.get_text_features(torch.tensor(tokens.input_ids, device=device)).pooler_output
            scaled_embeddings = model.logit_scale.exp() * normalize(embeddings)
            cache.update(zip(batch, scaled_embeddings.cpu(), strict=True))
    return torch.stack([cache[text] for text in texts]).to(device)


def cache_text_embeddings(texts: Sequence[str], embeddings: Tensor, encoder: str, revision: str | None) -> None:
    """Cache precomputed `embeddings [text, feature]`, so that `embed_texts` need not load the model for `texts`."""
    _get_text_cache(encoder, revision).update(zip(texts, embeddings, strict=True))


@lru_cache(maxsize=2)
def _get_text_cache(encoder: str, revision: str | None) -> dict[str, Tensor]:
    """Return the model's mutable cache of embeddings by text."""
    return {}


@lru_cache(maxsize=1)
def _load_contrastive_model(encoder: str, revision: str | None) -> Any:
    model = load_frozen_model(encoder, revision)
    if not all(hasattr(model, name) for name in ("get_image_features", "get_text_features", "logit_scale")):
        raise InputError(f"encoder={encoder} does not embed both pictures and texts, as SigLIP and CLIP do")
    return model


@lru_cache(maxsize=1)
def _load_tokenizer(encoder: str, revision: str | None) -> Any:
    return load_pretrained("AutoTokenizer", encoder, revision)
