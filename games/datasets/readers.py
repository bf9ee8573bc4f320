"""Read a user's table: delimited text, a workbook, JSON, a data frame, or a run's `episodes.jsonl`."""

import io
from pathlib import Path
from typing import Any

from refgame.utils.errors import InputError, summarize_error

from .decoding import decode_file
from .delimited import parse_delimited
from .episodes import DATA_FRAME_NAME, build_episode_table
from .json_tables import parse_json_table
from .table import MAX_HEADER_INDEX, HeaderPredicate, LiteralText, Table, format_cell, normalize_column_name

__all__ = ["WORKBOOK_SUFFIXES", "Table", "read_table_file", "read_table", "read_text"]

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def read_text(path: Path) -> str:
    """Return the text of `path`, whatever its encoding."""
    return decode_file(path).text


def read_table(source: Any, is_header: HeaderPredicate) -> Table:
    """Return the non-empty table in `source`, a path or a pandas data frame. Rows above the header are skipped."""
    if hasattr(source, "itertuples"):
        table = _read_data_frame(source)
    elif isinstance(source, str | Path):
        table = read_table_file(Path(source).expanduser(), is_header)
    else:
        raise InputError(f"rounds must be a path or a data frame, not a {type(source).__name__}")
    if not table.rows:
        raise InputError(f"{table.name} contains no rounds")
    return table


def read_table_file(path: Path, is_header: HeaderPredicate, is_unicode: bool = False) -> Table:
    """Return the table in `path`, which may have no rows. `is_unicode` is passed to `decode_file`."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return _read_workbook(path, is_header)
    decoded = decode_file(path, is_unicode)
    if suffix in _JSON_SUFFIXES:
        table = parse_json_table(decoded.text, path)
    else:
        table = parse_delimited(decoded.text, path, is_header)
    table.notes = decoded.notes
    return table


def _read_data_frame(frame: Any) -> Table:
    """Convert `frame`, which holds either episode records or a table of rounds. Rows are numbered from 0."""
    if "context" in frame and all(isinstance(cell, list) for cell in frame["context"]):
        records = map(_restore_record, frame.to_dict("records"))
        return build_episode_table(DATA_FRAME_NAME, enumerate(records))
    value_rows = frame.astype(object).where(frame.notna(), "").itertuples(index=False)
    rows: list[list[str]] = [[LiteralText(format_cell(value)) for value in row] for row in [frame.columns, *value_rows]]
    return Table(DATA_FRAME_NAME, Path()).add_rows(enumerate(rows, -1))  # the header is row -1


def _restore_record(row: dict[str, Any]) -> dict[str, Any]:
    """Return the record in the data frame's `row`, where pandas stores an absent key or a `choice` of None as NaN."""
    record = {key: value for key, value in row.items() if value == value}  # NaN is unequal to itself
    if "choice" in row:
        record.setdefault("choice", None)
    return record


def _read_workbook(path: Path, is_header: HeaderPredicate) -> Table:
    """Return the only sheet of `path` with a row that satisfies `is_header`, or the longest sheet if none has one."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        sheets = {name: _read_sheet(workbook, name) for name in workbook.sheet_names}
    except CalamineError as error:
        raise InputError(f"{path} is not a valid workbook ({summarize_error(error)})") from None
    header_indices = {}
    for name, rows in sheets.items():
        header_index = _find_header_index(rows, is_header)
        if header_index is not None:
            header_indices[name] = header_index
    if len(header_indices) > 1:
        sheet_names = ", ".join(header_indices)
        raise InputError(f"{path} has rounds on several sheets ({sheet_names}): save one of them as a separate file")
    longest_sheet_name = max(sheets, key=lambda name: len(sheets[name]))
    sheet_name, header_index = next(iter(header_indices.items()), (longest_sheet_name, 0))
    numbered_rows = enumerate(sheets[sheet_name][header_index:], header_index + 1)
    return Table(str(path), path.parent).add_rows(numbered_rows)


def _find_header_index(rows: list[list[str]], is_header: HeaderPredicate) -> int | None:
    for index, cells in enumerate(rows[:MAX_HEADER_INDEX]):
        if is_header(list(map(normalize_column_name, cells))):
            return index
    return None


def _read_sheet(workbook: Any, name: str) -> list[list[str]]:
    """Return the rows of the sheet `name`. A vertically merged cell is copied to each of its rows."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    rows = [list(map(format_cell, values)) for values in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows
