"""The KiloGram dataset of tangrams and human descriptions (Ji, Kojima, Rush, Suhr, Vong, Hawkins & Artzi 2022)."""

import json
from dataclasses import dataclass
from pathlib import Path

from refgame.utils.downloads import RemoteFile, fetch_file

_BASE_URL = "https://raw.githubusercontent.com/lil-lab/kilogram/29302bbc96078de6a6018228980056f7cebba8c9"
ANNOTATIONS_FILE = RemoteFile(
    "tangrams/full.json",
    f"{_BASE_URL}/data/full.json",
    "8696d12f72cd116b41ae636f86abe42d9179aa9c8d5a04c70398935193916f6f",
)
SPLITS_FILE = RemoteFile(
    "tangrams/data_split.json",
    f"{_BASE_URL}/models/preprocessing/model_inputs/data_split.json",
    "428aacb9169a9488bd8a6eb1c3ee6659f8a63a0ee777cb2535a6270cf98ae288",
)
# The twelve shapes of the human studies. They are in KiloGram's `dense` split, on which no model is trained.
CLASSIC_SHAPES = [f"page-{letter}" for letter in "ABCDEFGHIJKL"]
_SPLIT_BY_KILOGRAM_NAME = {"development": "dev", "heldout": "test"}


@dataclass(frozen=True)
class Annotation:
    """One annotator's description of one tangram."""

    shape: str  # the KiloGram id
    shape_description: str  # of the entire shape
    piece_labels: tuple[str, ...]  # the distinct labels of its seven pieces, sorted


def make_svg_remote_file(shape: str, sha256: str) -> RemoteFile:
    """Return the `RemoteFile` for the SVG file of the id `shape`, whose expected hash is `sha256`."""
    return RemoteFile(f"tangrams/tangrams-svg/{shape}.svg", f"{_BASE_URL}/data/tangrams-svg/{shape}.svg", sha256)


def load_shape_splits(data: Path | str | None = None) -> dict[str, str]:
    """Return each shape's split (`train`, `dev`, `test` or `dense`), sorted by id. `data` is as for `fetch_file`."""
    shapes_by_split = json.loads(fetch_file(SPLITS_FILE, data).read_bytes())
    shape_split_pairs = []
    for kilogram_name, shapes in shapes_by_split.items():
        split = _SPLIT_BY_KILOGRAM_NAME.get(kilogram_name, kilogram_name)
        shape_split_pairs += [(shape, split) for shape in shapes]
    return dict(sorted(shape_split_pairs))


def read_annotations(path: Path) -> list[Annotation]:
    """Return the annotations in KiloGram's `full.json` at `path`, sorted by shape."""
    entries_by_shape = json.loads(path.read_bytes())
    annotations = []
    for shape, entries in sorted(entries_by_shape.items()):
        for entry in entries:
            piece_labels = tuple(sorted(set(entry["piece"].values())))
            annotations.append(Annotation(shape, entry["whole"].strip(), piece_labels))
    return annotations
