"""The display of colours and of chat messages."""

from collections.abc import Collection

from refgame.games.renderer import Renderer


class ColorRenderer(Renderer):
    """Shows a colour as a swatch, and a chat log's messages on separate lines."""

    def get_swatch_colors(self, name: str) -> list[list[str]]:
        """Return one cell: `name` is already a `#rrggbb` code."""
        return [[name]]

    def to_natural_language(self, message: str) -> str:
        """Return `message` with a newline for each `~`, which separates a speaker's chat lines in the corpus."""
        return message.replace(" ~ ", "\n")

    def format_message(self, message: str, source_columns: Collection[str]) -> str:
        """Return `message` for display. `~` is a line break only if `source_columns` are those of a chat log."""
        is_from_chat_log = "listener_chat" in source_columns
        return self.to_natural_language(message) if is_from_chat_log else message

    def get_identifiers(self, name: str) -> list[str]:
        """Return the hex digits of the colour `name`, and its decimal RGB levels with each common separator."""
        hex_digits = name[1:]
        levels = [str(level) for level in bytes.fromhex(hex_digits)]
        return [hex_digits, *(separator.join(levels) for separator in (",", ", ", " "))]
