"""Sort a table of repeated games. With a `repetition` column, the rows of each `game` are one pair's rounds."""

import math

from refgame.utils.errors import MAX_REPETITIONS, InputError

from .table import MISSING_ID_VALUES, Table


def sort_rows_chronologically(table: Table) -> None:
    """Sort the rows of `table` in place: by pair in order of first occurrence, `repetition`, `round` and row number.

    A duplicate round raises `InputError`, since the feedback on one copy would reveal the target of the other.
    """
    if "game" not in table.columns:
        raise InputError(f"{table.name} has a repetition column, so it needs a game column that identifies each pair")
    index_by_pair: dict[tuple[str, str], int] = {}
    sort_keys: dict[int, tuple[int, int, int]] = {}  # by row number
    row_number_by_round: dict[tuple, int] = {}
    for row_number, row in table.rows.items():
        game_id = row.get("game", "").strip()
        round_cell = row.get("round", "").strip()
        with table.annotate_row_errors(row_number):
            if game_id.lower() in MISSING_ID_VALUES:
                raise InputError("game is empty; in a repeated game it must identify the pair")
            repetition = _parse_integer("repetition", row.get("repetition", ""), MAX_REPETITIONS)
            pair_index = index_by_pair.setdefault((game_id, row.get("pairing", "").strip()), len(index_by_pair))
            round_number = _parse_integer("round", round_cell) if "round" in table.columns else 0
            sort_keys[row_number] = (pair_index, repetition, round_number)
            round_key: tuple = sort_keys[row_number]
            if not round_cell:  # without a round column, the content identifies the round
                round_key += (row["target"].strip(), row.get("message", "").strip())
            first_row_number = row_number_by_round.setdefault(round_key, row_number)
            if first_row_number != row_number:
                raise InputError(
                    f"it duplicates the round of row {first_row_number}: remove one, or number them in a round column"
                )
        row["repetition"] = str(repetition)
    table.rows = {row_number: table.rows[row_number] for row_number in sorted(sort_keys, key=sort_keys.__getitem__)}


def _parse_integer(column: str, cell: str, max_value: float = math.inf) -> int:
    """Return the integer from 0 to `max_value` in `cell`, which may end in `.0`. `column` is for the error message."""
    digits = cell.strip().removesuffix(".0")
    if not digits.isdecimal() or int(digits) > max_value:
        limit_text = f" up to {max_value:,}" if max_value < math.inf else ""
        raise InputError(f"{column} is {cell!r}; in a repeated game it must be a non-negative integer{limit_text}")
    return int(digits)
