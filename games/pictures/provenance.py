"""The origin of the picture game's saved agents."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refgame.games.photos import PhotoProvenance
from refgame.games.rounds import Context, Rounds
from refgame.utils.io import read_json

if TYPE_CHECKING:
    from .game import PictureGame


class PictureProvenance(PhotoProvenance):
    """Records an agent's train and dev pictures, so that later runs can hold them out."""

    game: PictureGame

    @classmethod
    def load_settings_from_agents(cls, agent_directories: Sequence[Path]) -> dict[str, Any]:
        """Return `encoder`, `learned` and `validated`, merged over the agents and those they were fine-tuned from."""
        paths = [directory / f"{role}.json" for directory in agent_directories for role in ("speaker", "listener")]
        origins = [read_json(path).get("origin", {}) for path in paths if path.is_file()]
        settings: dict[str, Any] = {}
        for origin in origins:
            while origin.get("game") == "pictures":
                settings["encoder"] = origin["encoder"]
                for key in ("learned", "validated"):
                    settings[key] = [*settings.get(key, ()), *origin.get(key, ())]
                origin = origin.get("started_from", {})
        return settings

    def build_origin(
        self, train_context: Context | None = None, validation_context: Context | None = None
    ) -> dict[str, Any]:
        """Return the metadata to save with an agent, including the fingerprints of its train and dev pictures.

        They are those of `train_context` and `validation_context`, or in fine-tuning those of the collection.
        """
        if train_context is not None and validation_context is not None:
            train_names = self._list_context_pictures(train_context)
            dev_names = self._list_context_pictures(validation_context)
        elif self.game.split == "train" and self.game.has_collection:
            train_names = self.game.list_pictures("train")
            dev_names = self.game.list_pictures("dev")
        else:
            return super().build_origin()
        train_fingerprints = sorted(set(map(self.game.get_fingerprint, train_names)))
        dev_fingerprints = sorted(set(map(self.game.get_fingerprint, dev_names)))
        return super().build_origin() | {"learned": train_fingerprints, "validated": dev_fingerprints}

    def compute_train_overlap(self, origins: Sequence[dict[str, Any]], rounds: Rounds | None) -> float:
        """Return the fraction of the targets of `rounds`, or of the candidate pool, in a train split of `origins`."""
        train_fingerprints = {fingerprint for origin in origins for fingerprint in origin.get("learned", ())}
        if not train_fingerprints:
            return 0.0
        if rounds:
            target_context = rounds.get_target_first_context().take_first_candidates(1)
            target_names = [names[0] for names in self.game.names(target_context)]
        else:
            target_names = self.game.get_candidate_pool()
        overlap_count = sum(self.game.get_fingerprint(name) in train_fingerprints for name in target_names)
        return overlap_count / len(target_names)

    def _list_context_pictures(self, context: Context) -> list[str]:
        return [self.game.photos[index] for index in context.require_ids().unique().tolist()]
