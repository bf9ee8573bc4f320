"""The display of the album's photos and of attribute messages."""

from typing import TYPE_CHECKING

from refgame.games.photos import PhotoRenderer

from .attribute_phrases import translate_to_english

if TYPE_CHECKING:
    from .game import ImageGame


class ImageRenderer(PhotoRenderer):
    """Labels a photo with its concept, and shows attributes in English."""

    game: ImageGame

    def get_candidate_label(self, name: str) -> str:
        """Return the concept name of the photo `name`, or its file name if it is not in the album."""
        return self.game.get_concept_name(name) or super().get_candidate_label(name)

    def to_natural_language(self, message: str) -> str:
        """Return `message` in English if it is a list of signed attributes, or else unchanged."""
        return translate_to_english(message)
