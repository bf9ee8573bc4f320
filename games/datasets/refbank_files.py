"""Read the files of a RefBank study, in the current schema (v13) or the legacy one."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from refgame.utils.errors import InputError

from .readers import WORKBOOK_SUFFIXES, read_table_file
from .table import Table, normalize_column_name

_REQUIRED_COLUMNS = {
    "trials": ["trial_id", "game_id", "image_options", "target_image", "round_num", "trial_num"],
    "messages": ["trial_id", "text", "role"],
    "selections": ["trial_id", "selected_image"],
    "conditions": ["condition_id"],
}
# The names of a file and of some columns before v13.
_LEGACY_NAMES = {
    "selections": "choices",
    "image_options": "option_set",
    "target_image": "target",
    "round_num": "rep_num",
    "message_num": "message_number",
    "selected_image": "choice_id",
}
_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_ID_COLUMNS = ("trialid", "gameid", "conditionid", "playerid", "describer", "matchers")
_ORDINAL_COLUMNS = ("stagenum", "roomnum", "roundnum", "trialnum", "messagenum")
_ROLES = ("describer", "matcher")
_BOOLEAN_COLUMNS = ("exclude", "messageirrelevant")
_BOOLEAN_BY_TEXT = dict.fromkeys(["true", "t", "yes", "1"], True) | dict.fromkeys(["false", "f", "no", "0", ""], False)
_FORMATTED_INTEGER = re.compile(r"\d+[.,]0{1,2}|\d([.,]\d+)?[eE]\+0\d")  # pandas writes 7.0, and R writes 1e+05


@dataclass(frozen=True)
class RefBankFiles:
    """A study's tables, with the current schema's column names and with `NA` as an empty cell."""

    trials: Table
    messages: dict[str, str]  # by trial_id: the describer's relevant lines, joined
    selections: dict[str, list[str]]  # by trial_id: an image for each listener
    condition_labels: dict[str, str]  # by condition_id
    notes: tuple[str, ...]


def read_study_files(directory: Path) -> RefBankFiles:
    """Read the study in `directory`, and check that its tables can be joined on `trial_id`."""
    trials = _read_table(directory, "trials")
    messages = _read_table(directory, "messages")
    selections = _read_table(directory, "selections")
    conditions = _read_table(directory, "conditions") if _find_file(directory, "conditions") else Table("", None)
    # A spreadsheet's row of totals or units has no images.
    trials.rows = {
        row_number: row for row_number, row in trials.rows.items() if row["imageoptions"] or row["targetimage"]
    }
    trial_counts = Counter(trial["trialid"] for trial in trials.rows.values())
    if not trial_counts:
        raise InputError(f"{trials.name} has no trials")
    if duplicate_ids := [trial_id for trial_id, count in trial_counts.items() if count > 1]:
        raise InputError(f"{trials.name} has the trial_id {duplicate_ids[0]!r} more than once")
    if not messages.rows:
        raise InputError(f"{messages.name} has no rows: the study has no messages to play")
    for table in (messages, selections):
        if table.rows and not any(row["trialid"] in trial_counts for row in table.rows.values()):
            raise InputError(f"{table.name}: none of its trial_id values is in {trials.name}")
    labels = {row["conditionid"]: row["conditionlabel"] for row in conditions.rows.values() if "conditionlabel" in row}
    notes = (*trials.notes, *messages.notes, *selections.notes, *conditions.notes)
    return RefBankFiles(trials, _join_messages(messages), _group_selections(selections), labels, notes)


def _find_file(directory: Path, name: str) -> Path | None:
    """Return the file in `directory` with the current or legacy stem of the table `name`, in any case, or None."""
    stems = [name, _LEGACY_NAMES.get(name, name)]
    paths = {path.name.lower(): path for path in sorted(directory.iterdir()) if path.is_file()}
    for stem in stems:
        for suffix in _SUFFIXES:
            if stem + suffix in paths:
                return paths[stem + suffix]
    return None


def _read_table(directory: Path, name: str) -> Table:
    """Read the table `name` from `directory`, check its required columns, and normalize its names and cells."""
    path = _find_file(directory, name)
    if path is None:
        missing_files = f"no {name}.csv"
        if name in _LEGACY_NAMES:
            missing_files += f" and no {_LEGACY_NAMES[name]}.csv"
        raise InputError(
            f"{directory} is a directory without episodes.jsonl, so it must be a RefBank study, "
            f"but it has {missing_files}. For any other table, name its file"
        )
    id_column = normalize_column_name(_REQUIRED_COLUMNS[name][0])
    table = read_table_file(path, lambda names: id_column in names, is_unicode=True)
    _rename_legacy_columns(table)
    for column in _REQUIRED_COLUMNS[name]:
        if normalize_column_name(column) not in table.columns:
            legacy_hint = f" (or {_LEGACY_NAMES[column]})" if column in _LEGACY_NAMES else ""
            raise InputError(f"{path} has no column {column}{legacy_hint}")
    _normalize_cells(table)
    return table


def _rename_legacy_columns(table: Table) -> None:
    """Give the columns of `table` their v13 names, in place."""
    for current_name, legacy_name in _LEGACY_NAMES.items():
        current_column = normalize_column_name(current_name)
        legacy_column = normalize_column_name(legacy_name)
        if legacy_column in table.columns and current_column not in table.columns:
            table.columns[current_column] = table.columns.pop(legacy_column)
            for row in table.rows.values():
                row[current_column] = row.pop(legacy_column)


def _normalize_cells(table: Table) -> None:
    """Normalize `table` in place: strip cells, clear `NA`, write integers as digits and booleans as `TRUE` or empty."""
    integer_columns = [
        column for column in (*_ID_COLUMNS, *_ORDINAL_COLUMNS, *_BOOLEAN_COLUMNS) if column in table.columns
    ]
    boolean_columns = [column for column in _BOOLEAN_COLUMNS if column in table.columns]
    for row_number, row in table.rows.items():
        for column, cell in row.items():
            text = cell.strip()
            row[column] = "" if text in ("NA", "#N/A") else text
        for column in integer_columns:
            if not row[column].isdecimal() and _FORMATTED_INTEGER.fullmatch(row[column]):
                row[column] = str(int(Decimal(row[column].replace(",", "."))))
        for column in boolean_columns:
            value = _BOOLEAN_BY_TEXT.get(row[column].lower())
            if value is None:
                original_name = table.columns[column]
                raise InputError(
                    f"{table.format_location(row_number)}: {original_name} is {row[column]!r}, not TRUE, FALSE or NA"
                )
            row[column] = "TRUE" if value else ""


def _join_messages(table: Table) -> dict[str, str]:
    """Return the describer's relevant lines in `table` by trial id, joined in the order of `message_num`."""
    table.reject_merged_rows(lambda row: row.get("role", "").strip() in _ROLES)
    for row_number, row in table.rows.items():
        if row["text"] and row["trialid"] and row["role"].lower() not in (*_ROLES, ""):
            raise InputError(f"{table.format_location(row_number)}: role is {row['role']!r}, not describer or matcher")
    rows = [row for row in table.rows.values() if row["role"].lower() == "describer"]
    rows.sort(key=lambda row: int(row["messagenum"]) if row.get("messagenum", "").isdecimal() else 0)
    lines_by_trial = defaultdict(list)
    for row in rows:
        if row["text"] and not row.get("messageirrelevant"):
            lines_by_trial[row["trialid"]].append(row["text"])
    return {trial_id: " ".join(lines) for trial_id, lines in lines_by_trial.items()}


def _group_selections(table: Table) -> dict[str, list[str]]:
    """Return the selected images in `table` by trial id, one per player. A row without a `player_id` is a player."""
    images_by_trial: dict[str, dict[str | int, str]] = defaultdict(dict)
    for row_number, row in table.rows.items():
        image = row["selectedimage"]
        player = row.get("playerid") or row_number
        if not image:
            continue
        first_image = images_by_trial[row["trialid"]].setdefault(player, image)
        if first_image != image:
            raise InputError(
                f"{table.format_location(row_number)}: player {player} has two different choices in one trial"
            )
    return {trial_id: list(images.values()) for trial_id, images in images_by_trial.items()}
