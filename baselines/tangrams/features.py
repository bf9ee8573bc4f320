"""Embeddings of the shapes and of English words. They ship with the package, so inference needs no large encoder."""

import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import batched
from typing import Any, NamedTuple, cast

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import normalize

from refgame.experiments.supervised.recipes import TrainingJob
from refgame.games.tangrams.drawing import IMAGE_SIZE, render_tangram
from refgame.games.tangrams.game import TangramGame
from refgame.games.tangrams.kilogram import load_shape_splits, make_svg_remote_file
from refgame.utils.downloads import fetch_files
from refgame.utils.huggingface import PINNED_REVISIONS, encode_images, load_or_compute_features, load_pretrained
from refgame.utils.io import write_json, write_tensors
from refgame.utils.progress import show_progress


class _EncoderSpec(NamedTuple):
    """The views whose embeddings are summed, and the number of principal components to keep of each output."""

    view_names: tuple[str, ...]
    pooled_dim: int
    mean_token_dim: int


_SIGLIP_ID = "google/siglip-base-patch16-224"
_PROMPT_TEMPLATE = "a silhouette of {}"
_VIEW_TRANSFORMS = {
    "plain": lambda picture: picture,
    "mirrored": ImageOps.mirror,
    "small": lambda picture: ImageOps.expand(picture, IMAGE_SIZE // 4, "white").resize(picture.size),
}
_ENCODER_SPECS = {
    _SIGLIP_ID: _EncoderSpec(("plain", "mirrored", "small"), pooled_dim=192, mean_token_dim=48),
    "google/siglip2-base-patch16-224": _EncoderSpec(("plain",), pooled_dim=48, mean_token_dim=48),
    "google/siglip-so400m-patch14-384": _EncoderSpec(("plain",), pooled_dim=0, mean_token_dim=48),
    "facebook/dinov2-base": _EncoderSpec(("plain",), pooled_dim=48, mean_token_dim=0),
}
_load_model = partial(load_pretrained, "AutoModel", dtype=torch.bfloat16)  # bfloat16 for speed


@torch.no_grad()
def encode_shapes(job: TrainingJob) -> dict[str, Any]:
    """Save the `[shape, feature]` embeddings of all KiloGram shapes, and their metadata, in `job.output_directory`."""
    game = cast(TangramGame, job.game)
    split_by_shape = load_shape_splits(game.data)
    sha256_by_shape = game.sha256_by_shape
    svg_files = [make_svg_remote_file(shape, sha256_by_shape[shape]) for shape in split_by_shape]
    pictures = [render_tangram(path) for path in fetch_files(svg_files, game.data)]
    train_mask = torch.tensor([split == "train" for split in split_by_shape.values()])

    feature_blocks = []
    for encoder_id, spec in _ENCODER_SPECS.items():
        view_embeddings = []
        for view_name in spec.view_names:
            views = list(map(_VIEW_TRANSFORMS[view_name], pictures))
            view_embeddings.append(_encode_pictures(encoder_id, views, job.device))
        pooled_outputs, mean_tokens = torch.stack(view_embeddings).sum(0).chunk(2, 1)
        if spec.pooled_dim:
            feature_blocks.append(_project_onto_principal_components(pooled_outputs, train_mask, spec.pooled_dim))
        if spec.mean_token_dim:
            feature_blocks.append(_project_onto_principal_components(mean_tokens, train_mask, spec.mean_token_dim))

    write_tensors(job.output_directory / "shapes.safetensors", {"features": torch.cat(feature_blocks, 1).half()})
    revisions = {encoder_id: PINNED_REVISIONS[encoder_id] for encoder_id in _ENCODER_SPECS}
    metadata = {"encoders": revisions, "parts": split_by_shape, "sha256": sha256_by_shape}
    write_json(job.output_directory / "shapes.json", metadata, indent=None)
    return {"shapes": len(split_by_shape)}


def _encode_pictures(encoder_id: str, pictures: list[Image.Image], device: torch.device) -> Tensor:
    """Return `[picture, 2 * hidden]`: the pooled output and then the mean token. Results are cached on disk."""

    def load_model() -> Any:
        model = _load_model(encoder_id)
        return getattr(model, "vision_model", model).to(device)  # DINOv2 has no separate vision tower

    def encode_batch(model: Any, pixels: Tensor) -> Tensor:
        outputs = model(pixel_values=pixels.to(device, torch.bfloat16), interpolate_pos_encoding=True)
        return torch.cat([outputs.pooler_output, outputs.last_hidden_state.mean(1)], 1)

    revision = PINNED_REVISIONS[encoder_id]
    namespace = f"shapes {encoder_id} {revision}"
    processor_options = {"do_center_crop": False, "size": {"height": IMAGE_SIZE, "width": IMAGE_SIZE}}
    return encode_images(pictures, encoder_id, revision, namespace, load_model, encode_batch, **processor_options)


@torch.no_grad()
def compute_word_vectors(corpus_words: list[str], vector_dim: int, device: torch.device) -> tuple[list[str], Tensor]:
    """Return `corpus_words` followed by the words of SigLIP's vocabulary, and their `[word, vector_dim]` vectors.

    The vectors are SigLIP's text embeddings, projected onto the principal components of those of `corpus_words`.
    """
    tokenizer = load_pretrained("AutoTokenizer", _SIGLIP_ID)
    subwords = tokenizer.convert_ids_to_tokens(range(tokenizer.vocab_size))
    word_starts = [subword[1:] for subword in subwords if subword[0] == "▁"]  # SentencePiece's mark of a word's start
    general_words = [
        word for word in word_starts if word.isascii() and word.isalpha() and len(word) > 2 and word.islower()
    ]
    words = list(dict.fromkeys(corpus_words + general_words))

    def encode_uncached(indices: list[int]) -> Iterator[Tensor]:
        text_model = _load_model(_SIGLIP_ID).text_model.to(device)
        prompts = [_PROMPT_TEMPLATE.format(words[index]) for index in indices]
        with show_progress("encoding words", len(prompts)) as advance_progress:
            for batch in batched(prompts, 64, strict=False):
                tokens = tokenizer(list(batch), padding="max_length", truncation=True, return_tensors="pt").input_ids
                yield from text_model(tokens.to(device)).pooler_output.float().cpu()
                advance_progress(len(batch))

    cache_keys = [hashlib.sha256(word.encode()).hexdigest() for word in words]
    cache_namespace = f"{_PROMPT_TEMPLATE} {PINNED_REVISIONS[_SIGLIP_ID]}"
    embeddings = load_or_compute_features(cache_keys, cache_namespace, encode_uncached)
    corpus_mask = torch.arange(len(words)) < len(corpus_words)
    return words, _project_onto_principal_components(embeddings, corpus_mask, vector_dim)


def _project_onto_principal_components(vectors: Tensor, train_mask: Tensor, component_count: int) -> Tensor:
    """Normalize `vectors [row, feature]`, and project them onto the first principal components of the training rows.

    The `[row, component_count]` result is scaled so that the rows in `train_mask` have a mean norm of 1.
    """
    unit_vectors = normalize(vectors)
    centered = unit_vectors - unit_vectors[train_mask].mean(0)
    components = torch.linalg.svd(centered[train_mask], full_matrices=False).Vh[:component_count]
    projected = centered @ components.T
    return projected / projected[train_mask].norm(dim=1).mean()
