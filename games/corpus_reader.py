"""The game-specific steps of reading recorded rounds. `datasets/` implements the generic ones."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from refgame.utils.errors import InputError

from .rounds import Rounds

if TYPE_CHECKING:
    from .base import Game
    from .datasets.table import Table


class CorpusReader:
    """Locates the human corpus of `game`, and reads the table formats that only that game has.

    By default a game has neither. It selects a subclass with `Game.corpus_reader_class`.
    """

    def __init__(self, game: Game) -> None:
        self.game = game

    def resolve_corpus_path(self, corpus: Path | str | None) -> Path:
        """Return the path of `corpus`, a name or a path. None selects the game's default corpus."""
        if corpus is None:
            raise InputError(f"game={self.game.name} has no human corpus: name a file of rounds with messages")
        return Path(corpus).expanduser()

    def is_custom_table(self, columns: list[str]) -> bool:
        """Return whether a table with the normalized `columns` has a game-specific format, such as a chat log."""
        return False

    def read_custom_table(self, table: Table, is_corpus: bool = False) -> Rounds:
        """Return the rounds of a `table` that satisfies `is_custom_table`.

        If `is_corpus`, the rounds will be divided into train, dev and test, so no round may mix those splits.
        """
        raise NotImplementedError

    def read_corpus(self, path: Path) -> Rounds | None:
        """Return the rounds of the game's default corpus at `path`, or None to have `read_rounds` read it."""
        return None

    def get_published_splits(self, rounds: Rounds) -> np.ndarray | None:
        """Return `[round]` indices into `SPLITS` if `rounds` are a corpus with published splits, else None."""
        return None
