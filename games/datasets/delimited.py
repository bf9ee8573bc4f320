"""Parse delimited text, as spreadsheets, pandas and R write it."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from refgame.utils.errors import InputError

from .table import MAX_HEADER_INDEX, HeaderPredicate, LiteralText, Table, make_stray_quote_error, normalize_column_name

_DELIMITERS = ",;\t|"


@dataclass(slots=True)
class _Record:
    """One parsed row, which may span several lines."""

    row_number: int  # counted from 1, as in a spreadsheet
    cells: list[str]
    lines: list[str]  # the source text


def parse_delimited(text: str, path: Path, is_header: HeaderPredicate) -> Table:
    """Return the table in `text`, which is the content of `path`. Rows above the header are skipped."""
    lines = io.StringIO(text, newline=None).readlines()
    header_index, delimiter = _find_header(lines, is_header)
    table = Table(str(path), path.parent, delimiter=delimiter)
    if not lines:
        return table
    records = _parse_records(table, lines[header_index:], header_index + 1)
    has_quoted_strings = _is_fully_quoted(records[0], delimiter)
    if _has_row_names(records, has_quoted_strings, delimiter):
        records[0].cells.insert(0, "")
    for record in records[1:]:
        if len(record.lines) > 1 and not has_quoted_strings:
            table.embedded_rows[record.row_number] = _find_embedded_rows(table, record, len(records[0].cells))
        if "NA" in record.cells:
            _resolve_na_cells(record, delimiter, has_quoted_strings)
    return table.add_rows((record.row_number, record.cells) for record in records)


def _make_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=strict)


def _find_header(lines: list[str], is_header: HeaderPredicate) -> tuple[int, str]:
    """Return the header's line index and delimiter.

    If no row satisfies `is_header`, return the row with the most cells, so that an error can list its columns.
    """
    first_lines = lines[:MAX_HEADER_INDEX]
    options = [(index, delimiter) for index in range(len(first_lines)) for delimiter in _DELIMITERS]
    # R's write.table separates cells with spaces. These options come last, since a title has spaces too.
    options += [(index, " ") for index, line in enumerate(first_lines) if set(line).isdisjoint(_DELIMITERS)]
    cell_counts = {}
    for index, delimiter in options:
        with suppress(csv.Error):
            cells = next(_make_reader(islice(lines, index, None), delimiter))
            if is_header(list(map(normalize_column_name, cells))):
                return index, delimiter
            if delimiter != " " or lines[index].startswith('"'):
                cell_counts[index, delimiter] = len(cells)
    return max(cell_counts, key=cell_counts.__getitem__, default=(0, ","))


def _parse_records(table: Table, lines: list[str], first_row_number: int) -> list[_Record]:
    """Parse `lines`, in which a quote inside a cell is doubled, or follows a backslash as in R's write.table."""
    unescaped_lines = [line.replace('\\"', '""') for line in lines]
    prefers_backslash = table.delimiter == " "
    preferred_lines = unescaped_lines if prefers_backslash else lines
    fallback_lines = lines if prefers_backslash else unescaped_lines
    try:
        return list(_iter_records(table, preferred_lines, first_row_number))
    except InputError:
        with suppress(InputError):
            return list(_iter_records(table, fallback_lines, first_row_number))
        raise


def _iter_records(table: Table, lines: list[str], row_number: int) -> Iterator[_Record]:
    """Yield the records in `lines`, numbered from `row_number`. Raise `InputError` for unbalanced quotes."""
    reader = _make_reader(lines, table.delimiter, strict=True)
    start_index = 0
    try:
        for cells in reader:
            yield _Record(row_number, cells, lines[start_index : reader.line_num])
            start_index = reader.line_num
            row_number += 1
    except csv.Error as error:
        raise InputError(f"{table.format_location(row_number)}: its double quotes are unbalanced ({error})") from None


def _is_fully_quoted(header: _Record, delimiter: str) -> bool:
    """Return whether every column name in `header` is quoted, as by a program that quotes all strings."""
    quoted_names = ['"' + cell.replace('"', '""') + '"' for cell in header.cells]
    return bool(quoted_names) and "".join(header.lines).strip() == delimiter.join(quoted_names)


def _has_row_names(records: list[_Record], has_quoted_strings: bool, delimiter: str) -> bool:
    """Return whether each row starts with a unique name that has no header cell, as in R's write.table."""
    header, *body = records
    rows = [record.cells for record in body if record.cells]
    if any(len(cells) != len(header.cells) + 1 for cells in rows):
        return False
    if not any(cells[-1].strip() for cells in rows):  # only a trailing delimiter
        return False
    row_names = {cells[0] for cells in rows}
    # Without quotes, an extra comma or space is more likely to be part of a message.
    is_unambiguous = has_quoted_strings or (delimiter == "\t" and all(map(str.isdecimal, row_names)))
    return is_unambiguous and len(row_names) == len(rows)


def _resolve_na_cells(record: _Record, delimiter: str, has_quoted_strings: bool) -> None:
    """Mark each quoted `NA` as text. If `has_quoted_strings`, clear each unquoted one, which is a missing value."""
    has_quoted_na = '"NA"' in "".join(record.lines)
    if not has_quoted_na and not has_quoted_strings:
        return
    # The csv module does not report which cells were quoted, so parse again with the quoted ones replaced.
    probe_lines = [line.replace('"NA"', '"quoted"') for line in record.lines]
    probe_cells = next(_make_reader(probe_lines, delimiter)) if has_quoted_na else record.cells
    for index, cell in enumerate(record.cells):
        if cell == "NA" and probe_cells[index] != "NA":
            record.cells[index] = LiteralText(cell)
        elif cell == "NA" and has_quoted_strings:
            record.cells[index] = ""


def _find_embedded_rows(table: Table, record: _Record, column_count: int) -> list[list[str]]:
    """Return the lines of a multi-line `record` that would be complete rows if its quotes were stray characters."""
    first_line, *middle_lines, last_line = record.lines
    unquoted_lines = ["".join(first_line.rsplit('"', 1)), *middle_lines, last_line.replace('"', "", 1)]
    rows = [next(_make_reader([line], table.delimiter)) for line in unquoted_lines if line.strip()]
    complete_rows = [cells for cells in rows if len(cells) in (len(record.cells), column_count)]
    multiline_cell = next(cell for cell in record.cells if "\n" in cell)
    boundaries = (table.delimiter, "\n")
    # A ditto mark is a double quote that forms a cell by itself.
    has_ditto_marks = multiline_cell.startswith(boundaries) and multiline_cell.endswith(boundaries)
    if has_ditto_marks and len(complete_rows) == len(rows) > 1 and column_count > 1:
        raise make_stray_quote_error(table.format_location(record.row_number))
    return complete_rows
