"""Convert a user's table to `Rounds`."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from refgame.games.base import Game
from refgame.games.kit import SPLITS
from refgame.games.messages import check_message_length
from refgame.games.rounds import NO_CHOICE, Context, Rounds, pad_candidates
from refgame.utils.config import reject_unused_setting
from refgame.utils.errors import MAX_CANDIDATES, MAX_CONDITIONS, InputError

from .episodes import format_pair_selection_error
from .priors import has_prior_columns, read_prior
from .readers import read_table
from .refbank import RefBankStudy
from .repetitions import sort_rows_chronologically
from .table import TIMED_OUT, Row, Table, is_missing, is_similar_name, normalize_column_name

_ID_COLUMNS = ("game", "round", "speaker", "split")
_REPEATED_GAME_ID_COLUMNS = ("pairing", "repetition")
_SUMMARY_ROW_LABELS = ("total", "totals", "sum", "mean", "average")


def read_rounds(
    game: Game, source: Any, keep_excluded: bool = False, each_listener: bool = False, in_parts: bool = False
) -> Rounds:
    """Return the rounds of the table `source`, in row order. Repeated games are sorted by pair, then chronologically.

    Args:
        game: parses the candidates.
        source: a file or a data frame with the columns `target`, `distractor1` …, a run's directory or its
            `episodes.jsonl`, or the directory of a RefBank study. Optional columns are `message`, `choice`,
            `condition`, `prior_target` …, and the ids `game`, `round`, `repetition`, `speaker` and `split`.
        keep_excluded: whether to include the trials of a RefBank study that are marked `exclude`.
        each_listener: whether a RefBank study gives a round for each listener's choice, instead of for each trial.
        in_parts: whether the rounds will be split as a corpus. A caption's distractors are then sampled from its split.

    >>> table = pandas.DataFrame({"target": ["red"], "distractor1": ["#0000ff"], "message": ["warm"]})
    >>> read_rounds(load_game("colors"), table).said[0]
    'warm'
    """
    if isinstance(source, str | Path) and Path(source, "episodes.jsonl").expanduser().is_file():
        source = Path(source, "episodes.jsonl")
    if isinstance(source, str | Path) and Path(source).expanduser().is_dir():
        study = RefBankStudy.from_directory(Path(source).expanduser(), keep_excluded, each_listener)
        rounds = study.attach_choices(_build_rounds(game, study.table), each_listener)
        return replace(rounds, notes=study.table.notes)
    if keep_excluded:
        reject_unused_setting("keep_excluded", "unless the rounds are a RefBank directory")

    def is_header(columns: list[str]) -> bool:
        has_round_columns = "target" in columns and any(map(is_distractor_like_column, columns))
        return has_round_columns or game.corpus_reader.is_custom_table(columns)

    table = read_table(source, is_header)
    is_game_format = game.corpus_reader.is_custom_table([*table.columns])
    rounds = game.corpus_reader.read_custom_table(table, in_parts) if is_game_format else _build_rounds(game, table)
    return replace(rounds, notes=(*table.notes, *rounds.notes))


def build_recorded_rounds(
    game: Game, table: Table, context: Context, condition_labels: np.ndarray, **round_fields: Any
) -> Rounds:
    """Return `Rounds` whose target has index 0. The candidates are shuffled later, when the rounds are played.

    Args:
        game: its `conditions` come first in those of the result.
        table: the source of the rounds. An invalid cell in its `split` column is recorded in `Rounds.gaps`.
        context: the candidates, with each target first.
        condition_labels: `[round]` strings. Labels that differ only in case or whitespace take the first spelling.
        round_fields: further fields of `Rounds`.
    """
    spelling_by_key: dict[str, str] = {}
    condition_names = []
    for label in condition_labels.tolist():
        key = " ".join(label.lower().split())
        condition_names.append(spelling_by_key.setdefault(key, label or "other"))
    if len(spelling_by_key) > MAX_CONDITIONS:
        raise InputError(
            f"{table.name} has {len(spelling_by_key):,} different conditions; the limit is {MAX_CONDITIONS}"
        )
    if split_error := _find_split_error(table):
        round_fields.setdefault("gaps", {}).setdefault("split", split_error)
    conditions = tuple(dict.fromkeys([*game.conditions, *condition_names]))
    index_by_condition = {name: index for index, name in enumerate(conditions)}
    target = torch.zeros(len(context), dtype=torch.long)
    condition_indices = torch.tensor([index_by_condition[name] for name in condition_names])
    return Rounds(context, target, condition_indices, conditions, **round_fields)


def is_distractor_like_column(column: str) -> bool:
    """Return whether the normalized name `column` is that of a distractor column, or a misspelling of one."""
    if "prior" in column:
        return False
    if re.match(r"(\d+[a-z]{0,2}|first|second|third|fourth|other)?distract", column):
        return True
    if column == "dist":  # without a number, it means a distance
        return False
    return is_similar_name(column.rstrip("0123456789"), "distractor")


def _build_rounds(game: Game, table: Table) -> Rounds:
    """Return the rounds of a `table` in the standard format. This filters and sorts `table.rows` in place."""
    candidate_columns = _find_candidate_columns(table)
    _reject_merged_rows(game, table, candidate_columns)
    table.rows = {
        row_number: row for row_number, row in table.rows.items() if not _is_summary_row(row, candidate_columns)
    }
    if not table.rows:
        raise InputError(f"{table.name} contains no rounds")
    if "repetition" in table.columns:
        sort_rows_chronologically(table)

    candidates, choices, priors = _parse_rows(game, table, candidate_columns)
    source_columns = _read_source_columns(table)
    candidates, context_sizes = pad_candidates(candidates)
    context = game.make_context(candidates)
    if priors:
        padded_priors, _ = pad_candidates(priors)
        context = replace(context, prior=torch.tensor(padded_priors, dtype=torch.double))
    gaps = _find_unsupported_uses(table, choices)
    if "condition" in table.columns:
        condition_labels = _read_column(table, "condition")
    else:
        condition_labels = _classify_contexts(game, context, context_sizes)
    has_usable_choices = None not in choices and "choice" not in gaps
    return build_recorded_rounds(
        game,
        table,
        context,
        condition_labels,
        said=_read_column(table, "message") if "message" in table.columns else None,
        choice=torch.tensor(choices) if has_usable_choices else None,
        source=source_columns,
        sizes=context_sizes,
        gaps=gaps,
        notes=_build_pooling_notes(table),
    )


def _find_candidate_columns(table: Table) -> list[str]:
    """Validate the column names of `table`, and return `target` followed by the distractor columns in numeric order."""
    columns = table.columns
    if "trialid" in columns and columns.keys() & {"imageoptions", "optionset"}:
        raise InputError(f"{table.name} is one file of a RefBank study: name its directory, {table.base_directory}")
    table.reject_misspelled_columns(["target", "message", "choice", "condition", "game", "split", "repetition"])
    distractor_columns = [column for column in columns if re.fullmatch(r"distractor\d*", column)]
    distractor_columns.sort(key=lambda column: (len(column), column))
    candidate_count = len(distractor_columns) + 1
    for column, original_name in columns.items():
        if is_distractor_like_column(column) and column not in distractor_columns:
            suggestion = f"distractor{len(distractor_columns) + 1}"
            raise InputError(
                f"{table.name}: is the column {original_name!r} meant as {suggestion}? Rename or remove it"
            )
    if "target" not in columns or not distractor_columns:
        raise InputError(f"{table.name}: a row must name the columns target, distractor1 …; it has {list(columns)[:9]}")
    if candidate_count > MAX_CANDIDATES:
        raise InputError(f"{table.name} has {candidate_count} candidates per round; the limit is {MAX_CANDIDATES}")
    return ["target", *distractor_columns]


def _reject_merged_rows(game: Game, table: Table, candidate_columns: list[str]) -> None:
    """Reject a multi-line row if several of its lines have a valid target and first distractor."""
    if not table.embedded_rows:
        return
    # Where any text is a candidate, a line of prose would parse too, so it must match a cell of the table.
    accepts_any_text = type(game).parse_candidate is Game.parse_candidate
    candidate_cells = {row[column].strip() for row in table.rows.values() for column in candidate_columns} - {""}

    def has_candidates(line: Row) -> bool:
        cells = [line.get(column, "").strip() for column in candidate_columns[:2]]
        if accepts_any_text:
            return not candidate_cells.isdisjoint(cells)
        try:
            for cell in cells:
                game.parse_candidate(cell, table.base_directory)
        except InputError:
            return False
        return True

    table.reject_merged_rows(has_candidates)


def _is_summary_row(row: Row, candidate_columns: list[str]) -> bool:
    """Return whether `row` is a spreadsheet's row of totals or units: it has no candidates or message, or a label."""
    text = "".join(_get_cell(row, column) for column in [*candidate_columns, "message"])
    if not text:
        return True
    return len(text) < 20 and normalize_column_name(text) in _SUMMARY_ROW_LABELS


def _parse_rows(
    game: Game, table: Table, candidate_columns: list[str]
) -> tuple[list[list], list[int | None], list[list[float]]]:
    """Return the candidates, the choice and the prior of each row. The list of priors is empty if `table` has none."""
    has_prior = has_prior_columns(table, candidate_columns)
    is_episode_table = table.is_episode_table
    candidates = []
    choices = []
    priors = []
    for row_number, row in table.rows.items():
        with table.annotate_row_errors(row_number):
            filled_columns = _get_filled_columns(row, candidate_columns, is_episode_table)
            row_candidates = [
                game.parse_candidate(_strip_candidate(row[column]), table.base_directory) for column in filled_columns
            ]
            candidates.append(row_candidates)
            choices.append(_parse_choice(game, table, row, filled_columns, row_candidates))
            if has_prior:
                priors.append(read_prior(table, row, filled_columns))
            check_message_length(row.get("message", ""))
    return candidates, choices, priors


def _get_filled_columns(row: Row, candidate_columns: list[str], is_episode_table: bool) -> list[str]:
    """Return the `candidate_columns` that `row` uses. Only trailing distractors may be empty or `NA`."""
    filled_columns = [column for column in candidate_columns if row.get(column, "").strip()]
    if not is_episode_table:
        while len(filled_columns) > 2 and row[filled_columns[-1]].strip() in ("NA", "N/A", "#N/A"):
            filled_columns.pop()
    for column in candidate_columns[: max(2, len(filled_columns))]:
        if column not in filled_columns:
            raise InputError(f"{column} is empty; a round can omit only its last distractors")
    return filled_columns


def _strip_candidate(cell: str) -> str:
    """Strip outer whitespace, unless `cell` has several lines, whose indentation is part of the candidate."""
    stripped_cell = cell.strip()
    return str(cell) if "\n" in stripped_cell else stripped_cell


def _parse_choice(game: Game, table: Table, row: Row, candidate_columns: list[str], candidates: list) -> int | None:
    """Return the index of the `choice` of `row`, which is a column name or a candidate; None if it is missing."""
    raw_cell = row.get("choice", "")
    cell = _strip_candidate(raw_cell)
    if is_missing(raw_cell) and cell not in candidates:
        return None
    if cell == TIMED_OUT and table.is_episode_table:
        return NO_CHOICE
    column = normalize_column_name(cell)
    if column in candidate_columns:
        return candidate_columns.index(column)
    with suppress(InputError):
        candidate = game.parse_candidate(cell, table.base_directory)
        if candidates.count(candidate) == 1:
            return candidates.index(candidate)
    if cell.isdecimal():
        reason = "is a number that could index columns or screen positions, from 0 or 1"
    else:
        reason = "does not match exactly one candidate"
    raise InputError(
        f"choice is {cell!r}, which {reason}: write one candidate, or one of {', '.join(candidate_columns)}"
    )


def _get_cell(row: Row, column: str) -> str:
    """Return the stripped cell of `row` in `column`, or "" if it is missing."""
    cell = row.get(column, "")
    return "" if is_missing(cell) else cell.strip()


def _read_column(table: Table, column: str) -> np.ndarray:
    """Return the cells of `column` as a `[round]` array of strings. Those of episode records are not stripped."""
    rows = table.rows.values()
    if table.is_episode_table:
        return np.array([str(row.get(column, "")) for row in rows], dtype=object)
    if column == "message":  # an unquoted NA is preserved, and `_find_message_error` reports it
        return np.array([row[column].strip() for row in rows], dtype=object)
    return np.array([_get_cell(row, column) for row in rows], dtype=object)


def _read_source_columns(table: Table) -> dict[str, np.ndarray]:
    """Return `Rounds.source`: the id columns that `table` has."""
    id_columns = list(_ID_COLUMNS)
    if "repetition" in table.columns:
        id_columns += _REPEATED_GAME_ID_COLUMNS
    source_columns = {column: _read_column(table, column) for column in id_columns if column in table.columns}
    if table.is_episode_table and "participant" in table.columns:
        # These are the records of a study. The column holds the participant's role; a model had the other one.
        is_human_listener = _read_column(table, "listener") == "human"
        source_columns["participants_seat"] = np.where(is_human_listener, "listener", "speaker").astype(object)
    return source_columns


def _classify_contexts(game: Game, context: Context, context_sizes: torch.Tensor | None) -> np.ndarray:
    """Return the `[round]` condition names of `context`, ignoring the padding beyond `context_sizes [round]`."""
    if context_sizes is None:
        return game.classify_contexts(context)
    condition_names = np.empty(len(context), dtype=object)
    for context_size in context_sizes.unique().tolist():
        size_mask = context_sizes == context_size
        unpadded_context = context[size_mask].take_first_candidates(context_size)
        condition_names[size_mask.numpy()] = game.classify_contexts(unpadded_context)
    return condition_names


def _build_pooling_notes(table: Table) -> tuple[str, ...]:
    """Return a note for the results if `table` holds the episodes of several speakers of a cross-play."""
    speakers = list(dict.fromkeys(speaker for speaker, _ in table.agent_pairs))
    if len(speakers) > 1:
        return (f"These rounds pool the speakers of a cross-play: {', '.join(speakers)}.",)
    return ()


def _find_unsupported_uses(table: Table, choices: list[int | None]) -> dict[str, str]:
    """Return `Rounds.gaps`: the error message for each use that `table` does not support."""
    errors = {}
    if message_error := _find_message_error(table):
        errors["said"] = message_error
    if len(table.agent_pairs) > 1:
        errors["choice"] = format_pair_selection_error(table)
    elif "choice" in table.columns and None in choices:
        row_number = list(table.rows)[choices.index(None)]
        errors["choice"] = f"{table.format_location(row_number)}: choice is empty, and listener=human replays it"
    if table.is_episode_table:
        errors["people"] = "people=true needs rounds between two people, but a run's episodes may involve a model"
    if "count" in table.columns:
        errors["count"] = f"{table.name} has a count column, but each row is one answer: repeat the rows, and remove it"
    return errors


def _find_message_error(table: Table) -> str | None:
    """Return an error message if `table` has no message column or a row without a message, else None."""
    if "message" not in table.columns:
        return f"{table.name} has no message column"
    allows_empty = table.is_episode_table  # in episode records, an empty message was really sent
    for row_number, row in table.rows.items():
        if "message" not in row or not (allows_empty or row["message"].strip()):
            return f"{table.format_location(row_number)}: message is empty; write one, or remove the row"
    if allows_empty:
        return None
    for row_number, row in table.rows.items():
        if is_missing(row["message"]):
            return (
                f"{table.format_location(row_number)}: message is empty (an unquoted {row['message'].strip()}); "
                'write one, or remove the row. In a CSV file, "NA" in double quotes is text'
            )
    return None


def _find_split_error(table: Table) -> str | None:
    """Return an error message for the first invalid cell in the `split` column of `table`, or None."""
    if "split" not in table.columns:
        return None
    for row_number, row in table.rows.items():
        if row.get("split", "").strip().lower() not in SPLITS:
            return f"{table.format_location(row_number)}: split is {row.get('split')!r}, not train, dev or test"
    return None
