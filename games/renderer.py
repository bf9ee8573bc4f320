"""The display of a game's candidates and messages. `rendering.py` uses it to draw whole episodes."""

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .base import Game


class Renderer:
    """Presents the candidates and messages of `game` to humans, chat models and plain agents.

    This default shows them as they are written. A game selects a subclass with `Game.renderer_class`.
    """

    def __init__(self, game: Game) -> None:
        self.game = game

    def get_candidate_label(self, name: str) -> str:
        """Return a short label of the candidate `name`, for reports."""
        return name

    def get_swatch_colors(self, name: str) -> list[list[str]]:
        """Return the `#rrggbb` codes `[row][column]` if the candidate `name` consists of solid colours, else `[]`."""
        return []

    def get_agent_input(self, name: str) -> Any:
        """Return the candidate `name` as a user's plain agent receives it. Raise `InputError` if it is unavailable."""
        return name

    def to_natural_language(self, message: str) -> str:
        """Return `message` as it is shown to humans and chat models."""
        return message

    def format_message(self, message: str, source_columns: Collection[str]) -> str:
        """Return `message` for display. `source_columns` are the keys of its record, or of `Rounds.source`."""
        return self.to_natural_language(message)

    def get_identifiers(self, name: str) -> list[str]:
        """Return lower-case strings that identify the candidate `name` without describing it, such as its file name."""
        return []

    def has_identifier_leak(self, message: str, names: Sequence[str]) -> bool:
        """Return whether `message` contains, as a whole word, an identifier of one of the candidates `names`."""
        text = message.lower()
        for name in names:
            for identifier in self.get_identifiers(name):
                # The substring test is much cheaper than the regular expression, and usually fails.
                if identifier in text and re.search(rf"(?<![^\W_]){re.escape(identifier)}(?![^\W_])", text):
                    return True
        return False
