"""Precomputed scores for the SigLIP judge: the zero-shot match of each attribute's text with each held-out photo."""

from pathlib import Path
from typing import Any, cast

import torch
from torch.nn.functional import normalize

from refgame.experiments.supervised.recipes import TrainingJob
from refgame.games import ImageGame, InputError
from refgame.games.images.visa import build_attribute_matrix, load_visa
from refgame.utils.huggingface import iter_pixel_batches, load_pretrained
from refgame.utils.io import write_json, write_tensors

_MODEL_ID = "google/siglip-base-patch16-224"
_TEXT_BATCH_SIZE = 32


def format_prompt(attribute: str) -> str:
    """Return the SigLIP text prompt for the ViSA `attribute`.

    >>> format_prompt("beh_-_eats_grass"), format_prompt("made_of_wood")
    ('a photo of something that eats grass', 'a photo of something that is made of wood')
    """
    predicate = attribute.rpartition("_-_")[2].replace("_", " ")
    if predicate.startswith("made "):
        predicate = f"is {predicate}"
    return f"a photo of something that {predicate}"


@torch.no_grad()
def score_photos(job: TrainingJob, photos: Path | str | None) -> dict[str, Any]:
    """Save SigLIP's `[photo, attribute]` logits for the album's dev and test photos, from the directory `photos`."""
    if photos is None:
        raise InputError("model=siglip requires the photo files: pass photos=FOLDER")
    album = cast(ImageGame, job.game).album
    attributes, _ = build_attribute_matrix(load_visa(job.game.data), album.concepts)
    concepts_by_split = album.split_concepts()
    held_out_concepts = torch.cat([concepts_by_split["dev"], concepts_by_split["test"]])
    photo_names = [album.photos[index] for index in album.get_photo_indices(held_out_concepts)]

    model = load_pretrained("AutoModel", _MODEL_ID).to(job.device)
    tokenizer = load_pretrained("AutoTokenizer", _MODEL_ID)
    prompts = [format_prompt(attribute) for attribute in attributes]
    tokens = tokenizer(prompts, padding="max_length", return_tensors="pt").input_ids.to(job.device)
    text_embeddings = torch.cat([model.text_model(batch).pooler_output for batch in tokens.split(_TEXT_BATCH_SIZE)])
    pixel_batches = iter_pixel_batches([Path(photos).expanduser() / name for name in photo_names], _MODEL_ID)
    image_embeddings = torch.cat([model.vision_model(pixels.to(job.device)).pooler_output for pixels in pixel_batches])
    logits = model.logit_scale.exp() * normalize(image_embeddings) @ normalize(text_embeddings).T

    # Only differences between photos matter, and half precision is more accurate near zero.
    centered_logits = logits - logits.mean(0)
    write_tensors(job.output_directory / "siglip.safetensors", {"scores": centered_logits.half()})
    metadata = {"model": _MODEL_ID, "photos": photo_names, "attributes": attributes}
    write_json(job.output_directory / "siglip.json", metadata, indent=None)
    return {}
