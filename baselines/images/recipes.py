"""The image game's recipes for `task=train`, which train on the attributes of the ViSA dataset."""

from pathlib import Path
from typing import Any, cast

from refgame.agents import save_agent
from refgame.experiments.supervised.recipes import TrainingJob
from refgame.games import Album, ImageGame, InputError
from refgame.games.images.visa import VISA_FILES, Concept, build_attribute_matrix, load_visa

from .data import AttributeDataset
from .models import compute_f1_scores
from .training import TRAINERS


def train_attribute_model(
    model_name: str, job: TrainingJob, photos: Path | str | None, encoder: str | None
) -> dict[str, Any]:
    """Train and save the speaker `model_name` of `TRAINERS`, and return its metrics on the dev concepts.

    It trains on the game's album, or on the directory `photos` as encoded by the Hugging Face model `encoder`.
    """
    game = cast(ImageGame, job.game)
    visa = load_visa(game.data)
    album = game.album
    notes = []
    if photos:
        album = _build_user_album(job, photos, visa, encoder or album.encoder)
        notes = _report_unused_directories(Path(photos).expanduser(), album)
    else:
        game.provenance.save_agent_assets(job.output_directory)

    attributes, gold_attributes = build_attribute_matrix(visa, album.concepts)
    concepts_by_split = album.split_concepts(game.fold)
    train = AttributeDataset.from_album(album, gold_attributes, concepts_by_split["train"], job.device)
    dev = AttributeDataset.from_album(album, gold_attributes, concepts_by_split["dev"], job.device)
    speaker, model = TRAINERS[model_name](attributes, train, dev, job.checkpoint_store)

    file_hashes = {file.relative_path: file.sha256 for file in VISA_FILES}
    origin = ImageGame(album=album).provenance.build_origin() | job.origin | {"data": file_hashes}
    save_agent(speaker, job.output_directory, origin)
    concept_counts = {"train": len(train.photo_counts), "dev": len(dev.photo_counts)}
    return {"dev": compute_f1_scores(model, dev), "concepts": concept_counts, "notes": notes}


def _build_user_album(job: TrainingJob, photos: Path | str, visa: dict[str, Concept], encoder: str) -> Album:
    """Encode the directory `photos` with `encoder`, save the album in `job.output_directory`, and return it."""
    album = Album.from_photos(Path(photos).expanduser(), visa, encoder, job.device)
    if not all(len(concepts) > 1 for concepts in album.split_concepts().values()):
        game_album = cast(ImageGame, job.game).album
        dev_names = ", ".join(game_album.concepts[index] for index in game_album.split_concepts()["dev"][:5])
        raise InputError(
            f"photos={photos} needs at least two concepts in each split; the dev concepts include {dev_names} …"
        )
    album.save(job.output_directory)
    return Album.load(job.output_directory)  # saving rounds the features, and training must use the rounded values


def _report_unused_directories(photo_directory: Path, album: Album) -> list[str]:
    """Return a note that lists the subdirectories of `photo_directory` with no photo in `album`, if there are any."""
    used_names = {photo_path.partition("/")[0] for photo_path in album.photos}
    unused_names = sorted(path.name for path in photo_directory.glob("[!.]*/") if path.name not in used_names)
    if not unused_names:
        return []
    return [f"{len(unused_names):,} folders hold no photos of a ViSA concept: {', '.join(unused_names[:20])}."]
