"""A table of text cells, whichever file format it came from."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from refgame.utils.errors import InputError

Row = dict[str, str]  # cells by normalized column name; every cell stays text
HeaderPredicate = Callable[[list[str]], bool]  # whether a row, normalized as column names, is the header

MISSING_ID_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}  # spellings of a missing id
TIMED_OUT = "timed_out"  # the `choice` of a listener who selected nothing
MAX_HEADER_INDEX = 50  # the header is searched for in this many leading rows
_ABBREVIATIONS = {"cond": "condition", "msg": "message", "dist": "distractor", "distr": "distractor"}


class LiteralText(str):
    """A cell that its source marks as a string, as double quotes do, so that `NA` in it is not a missing value."""

    __slots__ = ()


@dataclass
class Table:
    """The rows of a user's table as text, with the row numbers and column names that error messages quote."""

    name: str  # for error messages
    base_directory: Path | None  # the base directory of relative paths in cells; None for a run's records
    columns: dict[str, str] = field(default_factory=dict)  # normalized name -> original name
    rows: dict[int, Row] = field(default_factory=dict)  # non-empty rows, by spreadsheet row number
    delimiter: str = ""
    header: list[str] = field(default_factory=list)  # every column's normalized name, in order
    # For each row that spans several lines: the cells of those lines that are also complete rows by themselves.
    embedded_rows: dict[int, list[list[str]]] = field(default_factory=dict)
    agent_pairs: list[tuple[str, ...]] = field(default_factory=list)  # a cross-play's distinct speakers and listeners
    json_objects: dict[int, dict[str, Any]] = field(default_factory=dict)  # of a JSON file, with their nested values
    notes: tuple[str, ...] = ()  # for the results

    @property
    def is_episode_table(self) -> bool:
        """Whether the rows were converted from a run's episode records."""
        return self.base_directory is None

    def format_location(self, row_number: int) -> str:
        """Return the table's name and `row_number`, as the prefix of an error message."""
        return f"{self.name}, row {row_number}"

    @contextmanager
    def annotate_row_errors(self, row_number: int) -> Iterator[None]:
        """Prefix the table's name and `row_number` to any `InputError` raised inside."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.format_location(row_number)}: {error}") from None

    def reject_misspelled_columns(self, expected_names: Sequence[str]) -> None:
        """Reject a column whose name is similar to one of `expected_names` that the table lacks."""
        if self.is_episode_table:
            return
        missing_names = [name for name in expected_names if name not in self.columns]
        for name, original_name in self.columns.items():
            for missing_name in missing_names:
                if name not in expected_names and is_similar_name(name, missing_name):
                    raise InputError(
                        f"{self.name}: is the column {original_name!r} meant as {missing_name}? Rename or remove it"
                    )

    def reject_merged_rows(self, is_row: Callable[[Row], bool]) -> None:
        """Reject a multi-line row if several of its lines satisfy `is_row`: two stray quotes have merged them."""
        for row_number, lines in self.embedded_rows.items():
            rows = [dict(zip(self.header, cells, strict=False)) for cells in lines]
            if sum(map(is_row, rows)) > 1:
                raise make_stray_quote_error(self.format_location(row_number))

    def add_rows(self, rows: Iterable[tuple[int, list[str]]]) -> Table:
        """Add numbered `rows`, of which the first is the header. A row may omit its trailing empty cells."""
        for row_number, cells in rows:
            if "\N{NO-BREAK SPACE}" in "".join(cells):  # as pasted from a web page
                cells = [cell.replace("\N{NO-BREAK SPACE}", " ") for cell in cells]
            if self.header:
                self._add_row(row_number, cells)
            else:
                self._set_header(row_number, cells)
        return self

    def _set_header(self, row_number: int, cells: list[str]) -> None:
        self.header = list(map(normalize_column_name, cells))
        self.columns = {
            name: original_name.strip() for name, original_name in zip(self.header, cells, strict=True) if name
        }
        if duplicate_names := [name for name in self.columns if self.header.count(name) > 1]:
            raise InputError(f"{self.format_location(row_number)}: two columns are named {duplicate_names[0]!r}")

    def _add_row(self, row_number: int, cells: list[str]) -> None:
        """Store `cells` as a row, unless they repeat the header or all named columns are missing."""
        header = self.header
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{self.format_location(row_number)}: it has {len(cells)} cells and the header {len(header)}. "
                f"A cell that holds {self.delimiter!r} needs double quotes around it"
            )
        if self._is_repeated_header(cells):  # as in concatenated files
            if list(map(normalize_column_name, cells)) != header:
                raise InputError(f"{self.format_location(row_number)}: it names the columns again, in another order")
            return
        row = dict(zip(header, cells + [""] * len(header), strict=False))
        if not all(is_missing(row[name]) for name in self.columns):  # an unnamed column holds R's row names
            self.rows[row_number] = row

    def _is_repeated_header(self, cells: list[str]) -> bool:
        return (
            len(cells) == len(self.header) > 1
            and normalize_column_name(cells[0]) in self.header
            and sorted(map(normalize_column_name, cells)) == sorted(self.header)
        )


def make_stray_quote_error(location: str) -> InputError:
    """Return the error for rows that stray double quotes have merged. `location` is from `Table.format_location`."""
    return InputError(f"{location}: a stray double quote, such as a ditto mark, merges several rows into one cell")


def is_missing(cell: str) -> bool:
    """Return whether `cell` is blank, R's unquoted `NA` or a spreadsheet's `#N/A`."""
    text = cell.strip()
    return not text or (text in ("NA", "#N/A") and not isinstance(cell, LiteralText))


def format_cell(value: Any) -> str:
    """Return `value` as the text of a cell. An integral float is written without `.0`."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def normalize_column_name(cell: str) -> str:
    """Return the letters and digits of `cell`, in lower case."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell)).lower()


def is_similar_name(name: str, expected: str) -> bool:
    """Return whether the column `name` is a misspelling or a variant of `expected`.

    >>> is_similar_name("mesage", "message"), is_similar_name("gameid", "game"), is_similar_name("name", "game")
    (True, True, False)
    """
    affix_pattern = rf"{expected}(s|id|no|nr|num|number|name|text)|(trial|round|speakers?|listeners?|human){expected}"
    if re.fullmatch(affix_pattern, name) or _ABBREVIATIONS.get(name) == expected:
        return True
    if name[:1] != expected[:1]:
        return False
    return SequenceMatcher(None, name, expected).ratio() >= 0.8 or sorted(name) == sorted(expected)
