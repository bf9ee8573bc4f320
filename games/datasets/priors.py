"""Parse a table's columns `prior_target`, `prior_distractor1` …, the listener's prior over the candidates."""

import math
import re
from itertools import product

from refgame.utils.errors import InputError

from .table import Row, Table, is_similar_name


def has_prior_columns(table: Table, candidate_columns: list[str]) -> bool:
    """Return whether `table` has a prior column for each of `candidate_columns`.

    Raise `InputError` if it has only some of them, or a column that appears to be a misspelling of one.
    """
    expected_columns = [f"prior{column}" for column in candidate_columns]
    for column, original_name in table.columns.items():
        if _is_misspelled_prior_column(column, expected_columns):
            suggestions = ", ".join(f"prior_{name}" for name in candidate_columns)
            raise InputError(
                f"{table.name}: is the column {original_name!r} meant as one of {suggestions}? Rename or remove it"
            )
    missing_columns = [column for column in candidate_columns if f"prior{column}" not in table.columns]
    if 0 < len(missing_columns) < len(candidate_columns):
        raise InputError(f"{table.name} has a prior, but no column prior_{missing_columns[0]}")
    return not missing_columns


def read_prior(table: Table, row: Row, candidate_columns: list[str]) -> list[float]:
    """Return the unnormalized prior in `row` for each of `candidate_columns`: fractions, percentages or counts."""
    cells = [row.get(f"prior{column}", "").strip() for column in candidate_columns]
    weights = [
        _parse_weight(cell, column, table.delimiter) for column, cell in zip(candidate_columns, cells, strict=True)
    ]
    if not any(weights):
        raise InputError("every prior is 0; at least one must be positive")
    percentage_flags = {cell.endswith("%") for cell, weight in zip(cells, weights, strict=True) if weight}
    if len(percentage_flags) > 1:
        raise InputError("some priors are percentages and some are not")
    return weights


def _is_misspelled_prior_column(column: str, expected_columns: list[str]) -> bool:
    if column in expected_columns or "pri" not in column:
        return False
    if re.fullmatch(r"prior(\d+|t|d\d*)", column):  # as in prior0, prior_t and prior_d1
        return True
    reordered_name = "prior" + column.removesuffix("prior")  # as in target_prior
    return any(
        is_similar_name(name, expected) for name, expected in product((column, reordered_name), expected_columns)
    )


def _parse_weight(cell: str, candidate_column: str, delimiter: str) -> float:
    """Return the non-negative number in `cell`, which may have a decimal comma and a percent sign."""
    try:
        weight = float(cell.removesuffix("%").replace(",", "."))
    except ValueError:
        weight = math.nan
    # In 1,234 the comma could be a decimal or a thousands separator. So could a period, in locales that delimit by ";".
    separators = ",." if delimiter == ";" else ","
    is_ambiguous = re.fullmatch(rf"[1-9]\d{{0,2}}[{separators}]\d{{3}}", cell)
    if not 0 <= weight < math.inf or is_ambiguous:
        raise InputError(
            f"prior_{candidate_column} is {cell!r}; it must be a non-negative number without a thousands separator"
        )
    return weight
