"""Conversion of columns to records and to JSON Lines."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import orjson

Columns = Mapping[str, Sequence | np.ndarray]  # each column has one value per record


def iter_records(columns: Columns) -> Iterator[dict[str, Any]]:
    """Return an iterator over the rows of `columns`, each as a dictionary keyed by column name."""
    rows = zip(*map(_convert_array_to_list, columns.values()), strict=True)
    return (dict(zip(columns, row, strict=True)) for row in rows)


def serialize_json_lines(columns: Columns) -> bytes:
    """Return one line of JSON for each row of `columns`."""
    return b"".join(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in iter_records(columns))


def _convert_array_to_list(column: Sequence | np.ndarray) -> Sequence:
    return column.tolist() if isinstance(column, np.ndarray) else column
