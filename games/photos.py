"""The base class of games whose candidates are image files, with features from a pretrained encoder."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from refgame.utils.errors import InputError
from refgame.utils.images import open_photo, read_photo_size
from refgame.utils.regions import join_region, split_region

from .base import Game
from .provenance import Provenance
from .renderer import Renderer
from .rounds import Context


class PhotoRenderer(Renderer):
    """Shows photos as images, and labels them with their file names."""

    def get_candidate_label(self, name: str) -> str:
        """Return the file name of the photo `name`."""
        return Path(name).name

    def get_agent_input(self, name: str) -> Image.Image:
        """Return the image of the photo `name`. Agents do not receive the file name, which could reveal its content."""
        image = self.game.picture(name)
        if image is None:
            raise InputError("humans, chat models and plain agents require the image files: pass photos=DIRECTORY")
        return image

    def get_identifiers(self, name: str) -> list[str]:
        """Return the file name of the photo `name`, and its stem if that resembles an id.

        The stem `img_2031` is an id, whereas "cat" is a legitimate description of `cat.jpg`.
        """
        path = Path(split_region(name)[0].lower())
        is_stem_id = len(path.stem) > 3 and any(character.isdigit() or character == "_" for character in path.stem)
        return [path.name, path.stem] if is_stem_id else [path.name]


class PhotoProvenance(Provenance):
    """Records the encoder on whose features an agent was trained."""

    game: PhotoGame

    def build_origin(
        self, train_context: Context | None = None, validation_context: Context | None = None
    ) -> dict[str, Any]:
        """Return the game's name, `encoder` and `revision`."""
        return super().build_origin() | {"encoder": self.game.encoder, "revision": self.game.revision}

    def check_origin(self, origin: dict[str, Any], agent_name: str) -> None:
        """Raise `InputError` if `origin` names another game, encoder or revision. An unrecorded value is accepted."""
        super().check_origin(origin, agent_name)
        for key in ("encoder", "revision"):
            agent_value = origin.get(key)
            if not agent_value:
                continue
            game_value = getattr(self.game, key)
            if game_value and agent_value != game_value:
                raise InputError(
                    f"{agent_name} was trained on the features of {key} {agent_value}, but the game's is {game_value}"
                )


class PhotoGame(Game):
    """A game of photos. A photo's name is its path: relative to `photo_directory` for the game's own, else absolute.

    A name that ends in `#xywh=X,Y,WIDTH,HEIGHT` is that region of the photo.
    """

    renderer_class: type[Renderer] = PhotoRenderer
    provenance_class: type[Provenance] = PhotoProvenance
    prefers_pictures = False
    photo_directory: Path | None = None
    encoder: str  # the model that computes the features
    revision: str | None  # of the encoder's weights

    def init_photo_index(self, photos: Sequence[str] = (), features: Tensor | None = None) -> None:
        """Initialize the index with the names `photos` and their `features [photo, feature]`."""
        self.photos: list[str] = []
        self.features = torch.zeros(0) if features is None else features
        self._index_by_name: dict[str, int] = {}
        self._first_index_by_file_name: dict[str, int] = {}  # the regions of one photo share a file name
        self._file_ids: list[int] = []  # [photo]; see `get_file_ids`
        self._size_by_validated_path: dict[Path, tuple[int, int]] = {}
        self._append_photos(photos)

    def _append_photos(self, names: Sequence[str]) -> None:
        for name in names:
            index = len(self.photos)
            file_name, _ = split_region(name)
            self._index_by_name[name] = index
            self._file_ids.append(self._first_index_by_file_name.setdefault(file_name, index))
            self.photos.append(name)

    @abstractmethod
    def compute_features(self, paths: list[Path]) -> Tensor:
        """Return the `[photo, feature]` encodings of the image files `paths`."""

    def get_photo_path(self, name: str) -> Path:
        """Return the path of the photo `name`."""
        return (self.photo_directory or Path()) / name

    def resolve_photo_path(self, cell: str, base_directory: Path | None) -> Path:
        """Resolve the path `cell` against `base_directory`, and return it with any region's box in canonical form.

        Raise `InputError` unless it is a readable image that contains that box.
        """
        path_text, box = split_region(cell)
        path = ((base_directory or Path()) / path_text.replace("\\", "/")).resolve()
        if path not in self._size_by_validated_path:
            open_photo(path)
            self._size_by_validated_path[path] = read_photo_size(path)
        if box:
            box.require_inside(self._size_by_validated_path[path], path)
        return Path(join_region(path, box))

    def index_photos(self, names: Sequence[str]) -> Tensor:
        """Return the indices of `names` in `photos` and `features`. New photos are encoded and appended to both."""
        new_names = list(dict.fromkeys(name for name in names if name not in self._index_by_name))
        if new_names:
            new_paths = list(map(self.get_photo_path, new_names))
            self.features = torch.cat([self.features.cpu(), self.compute_features(new_paths)])
            self._append_photos(new_names)
        return torch.tensor([self._index_by_name[name] for name in names])

    def make_context_from_indices(self, photo_indices: Tensor) -> Context:
        """Return the context of `photo_indices [round, candidate]`. This moves `features` to their device."""
        self.features = self.features.to(photo_indices.device)
        return Context(self.features[photo_indices], photo_indices, self.photos)

    def make_context(self, candidates: Sequence[Sequence[str]]) -> Context:
        """Return the context of the photo names `candidates [round][candidate]`."""
        photo_indices = self.index_photos([name for names in candidates for name in names])
        return self.make_context_from_indices(photo_indices.view(len(candidates), -1))

    def get_file_ids(self, photo_indices: Tensor) -> np.ndarray:
        """Return `photo_indices` with each replaced by the index of the first photo or region of the same file."""
        return np.array(self._file_ids)[photo_indices.cpu().numpy()]

    def picture(self, name: str) -> Image.Image | None:
        """Return the photo `name`, or None if its path is relative and `photo_directory` is not set."""
        if self.photo_directory or Path(name).is_absolute():
            return open_photo(self.get_photo_path(name))
        return None

    def distances(self, features: Tensor) -> Tensor:
        """Return the `[n, n]` cosine distances between the rows of `features [n, feature]`."""
        unit_vectors = torch.nn.functional.normalize(features, dim=-1)
        return 1 - unit_vectors @ unit_vectors.T
