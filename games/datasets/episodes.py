"""Convert a run's records, the lines of `episodes.jsonl`, to a table of rounds."""

import shlex
from collections.abc import Iterable
from typing import Any

import orjson

from refgame.utils.errors import InputError

from .table import TIMED_OUT, LiteralText, Row, Table

DATA_FRAME_NAME = "the data frame"


def build_episode_table(name: str, records: Iterable[tuple[int, dict[str, Any]]]) -> Table:
    """Return a table with a row for each `(row_number, record)` in `records`. `name` is for error messages."""
    table = Table(name, None)
    pairs: dict[tuple[str, ...], None] = {}
    for row_number, record in records:
        try:
            row = _convert_record(record)
        except ValueError, LookupError, TypeError, AttributeError:
            raise InputError(
                f"{table.format_location(row_number)}: it is not a valid episode record with a context and a target"
            ) from None
        if "pair" in record:
            pairs[tuple(record["pair"])] = None
        table.rows[row_number] = row
        table.columns |= {column: column for column in row}
    table.agent_pairs = list(pairs)
    return table


def format_pair_selection_error(table: Table) -> str:
    """Return the error message for replaying the choices of a cross-play's several `table.agent_pairs` at once."""
    pair = table.agent_pairs[0]
    if table.name == DATA_FRAME_NAME:
        selection = f"rounds=episodes[episodes['pair'].str.join(' ') == {' '.join(pair)!r}]"
    else:
        pattern = shlex.quote(orjson.dumps(pair).decode())
        selection = f"`grep -F {pattern} {shlex.quote(table.name)} > pair.jsonl`, and then rounds=pair.jsonl"
    return (
        f"{table.name} has the choices of a cross-play's {len(table.agent_pairs)} pairs, "
        f"and a replay takes one pair's: select it, as with {selection}"
    )


def _convert_record(record: dict[str, Any]) -> Row:
    """Return `record` as a row with the columns `target`, `distractor1` …. Its `choice` is the name of one of them."""
    context = record["context"]
    indices = range(len(context))
    target_index = indices[record["target"]]
    target_first_indices = [target_index, *(index for index in indices if index != target_index)]
    candidate_columns = ["target", *(f"distractor{rank}" for rank in indices[1:])]
    column_by_index = dict(zip(target_first_indices, candidate_columns, strict=True))
    values = {key: value for key, value in record.items() if isinstance(value, str | int)}
    values |= {column: context[index] for index, column in column_by_index.items()}
    if "prior" in record:
        values |= {f"prior{column}": record["prior"][index] for index, column in column_by_index.items()}
    if "pair" in record:  # in a cross-play, each pair has its own history
        values["pairing"] = " ".join([str(values.get("pairing", "")), *record["pair"]])
    if "choice" in record:
        values["choice"] = TIMED_OUT if record["choice"] is None else column_by_index[record["choice"]]
    return {key: LiteralText(value) for key, value in values.items()}
