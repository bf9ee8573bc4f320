"""Convert a RefBank study's trials to rounds."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from refgame.games.repeated import find_pair_start_indices
from refgame.games.rounds import NO_CHOICE, Rounds
from refgame.utils.errors import MAX_MESSAGE_CHARACTERS, InputError

from .refbank_files import read_study_files
from .table import TIMED_OUT, LiteralText, Row, Table

_UNKNOWN_IMAGE = "unk"  # a wrong selection whose image was not recorded


@dataclass
class RefBankStudy:
    """The playable trials of a RefBank study, and its listeners' choices."""

    table: Table  # a row for each trial, in the format of a table of rounds
    # By row number: the candidate index that each listener selected. The target's is 0.
    choices: dict[int, list[int]] = field(default_factory=dict)
    excluded_counts: Counter[str] = field(default_factory=Counter)  # the number of unplayable trials, by reason

    @classmethod
    def from_directory(cls, directory: Path, keep_excluded: bool, needs_choices: bool) -> RefBankStudy:
        """Read the study in `directory`, and count its unplayable trials in `excluded_counts`.

        `keep_excluded` keeps the trials that are marked `exclude`. `needs_choices` drops those without a selection.
        """
        files = read_study_files(directory)
        if needs_choices and not files.selections:
            raise InputError(
                f"{directory} records no selections, so it has no choices to replay: name a model listener"
            )
        trials = files.trials
        study = cls(Table(trials.name, directory, notes=files.notes))
        pairing_ids = _assign_pairing_ids(trials)
        for row_number, trial in trials.rows.items():
            message = files.messages.get(trial["trialid"], "")
            selections = files.selections.get(trial["trialid"], [])
            if reason := _find_exclusion_reason(trial, message, selections, keep_excluded, needs_choices):
                study.excluded_counts[reason] += 1
                continue
            with trials.annotate_row_errors(row_number):
                options = _parse_options(trial, trials.columns["imageoptions"])
                study.choices[row_number] = [_get_choice_index(image, options) for image in selections]
            row = _build_round_row(trial, options, message, pairing_ids[_get_room_key(trial)])
            if files.condition_labels:
                row["condition"] = files.condition_labels.get(trial.get("conditionid", ""), "")
            study.table.rows[row_number] = row
        if not study.choices:
            summary = "; ".join(f"{count:,} trials {reason}" for reason, count in study.excluded_counts.items())
            raise InputError(f"{directory} contains no rounds: {summary}")
        study.table.columns = {column: column for row in study.table.rows.values() for column in row}
        return study

    def attach_choices(self, rounds: Rounds, each_listener: bool) -> Rounds:
        """Return `rounds`, which were built from `table`, with their choices. `each_listener` gives a round per choice.

        `Rounds.source` gains the number of `listeners`, and the number that selected the target (`understood`).
        """
        choices = [self.choices[row_number] for row_number in self.table.rows]
        if each_listener:
            rounds, choices = _expand_listeners(rounds, choices)
        count_columns = {
            "listeners": np.array([len(indices) for indices in choices]),
            "understood": np.array([indices.count(0) for indices in choices]),
        }
        rounds = replace(rounds, source=rounds.source | count_columns, left_out=dict(self.excluded_counts))
        if each_listener or all(len(indices) == 1 and indices != [NO_CHOICE] for indices in choices):
            return replace(rounds, choice=torch.tensor(choices)[:, 0])
        if any(choices):
            choice_error = "some of this study's trials have no choice, or several"
        else:
            choice_error = "this study records no choices"
        return replace(rounds, gaps=rounds.gaps | {"choice": choice_error})


def _find_exclusion_reason(
    trial: Row, message: str, selections: list[str], keep_excluded: bool, needs_choices: bool
) -> str | None:
    """Return why `trial` cannot be played, as the end of the sentence "N trials …", or None if it can."""
    if trial.get("exclude") and not keep_excluded:
        return "are marked exclude"
    if not message:
        return "have no message"
    if len(message) > MAX_MESSAGE_CHARACTERS:
        return "have too long a message"
    if needs_choices and not selections:
        return "have no choice"
    return None


def _build_round_row(trial: Row, options: list[str], message: str, pairing_id: str) -> Row:
    """Return `trial` as a row of a table of rounds. `options` are its images, with the target first."""
    row = {f"distractor{index}" if index else "target": option for index, option in enumerate(options)}
    return row | {
        "message": LiteralText(message),
        "game": trial["gameid"],
        "pairing": pairing_id,
        "repetition": trial["roundnum"],
        "round": trial["trialnum"],
        "speaker": trial.get("describer", ""),
    }


def _expand_listeners(rounds: Rounds, choices: list[list[int]]) -> tuple[Rounds, list[list[int]]]:
    """Split each group's game into one game per listener. Return those rounds and the single choice of each.

    `choices` is `[round][listener]`. The new `pairing` ids have the listener's number as a suffix.
    """
    pair_indices = np.searchsorted(find_pair_start_indices(rounds), np.arange(len(rounds)), side="right")
    entries = []
    for row_index, row_choices in enumerate(choices):
        for listener_index in range(len(row_choices)):
            entries.append((pair_indices[row_index], listener_index, row_index))
    entries.sort()
    pairing_ids = [
        f"{rounds.source['pairing'][row_index]}.{listener_index + 1}" for _, listener_index, row_index in entries
    ]
    expanded_rounds = rounds[torch.tensor([row_index for _, _, row_index in entries])]
    source_columns = expanded_rounds.source | {"pairing": np.array(pairing_ids, dtype=object)}
    expanded_choices = [[choices[row_index][listener_index]] for _, listener_index, row_index in entries]
    return replace(expanded_rounds, source=source_columns), expanded_choices


def _parse_options(trial: Row, column: str) -> list[str]:
    """Return the images of `trial`, with the target first. `column` is their column's name in the file."""
    target = trial["targetimage"]
    options = [option.strip() for option in trial["imageoptions"].split(";")]
    if options.count(target) != 1 or len(options) < 2:
        raise InputError(f"{column} must hold the target {target!r} once, and another candidate")
    return sorted(options, key=lambda option: option != target)


def _get_choice_index(image: str, options: list[str]) -> int:
    """Return the index of the selected `image` in `options`, or `NO_CHOICE` for a timeout or an unrecorded image."""
    if image in options:
        return options.index(image)
    if image in (TIMED_OUT, _UNKNOWN_IMAGE):
        return NO_CHOICE
    raise InputError(f"a listener selected {image!r} in this trial, and that is not one of its images")


def _assign_pairing_ids(trials: Table) -> dict[tuple, str]:
    """Return a pairing id for each room key of `trials`. Within a game, rooms with the same players share an id."""
    players_by_room: dict[tuple, set[str]] = defaultdict(set)
    for trial in trials.rows.values():
        players = {trial.get("describer", ""), *trial.get("matchers", "").split(";")}
        players_by_room[_get_room_key(trial)] |= players - {""}
    group_numbers_by_game: dict[str, dict[frozenset, int]] = defaultdict(dict)
    pairing_ids = {}
    for room_key, players in players_by_room.items():
        game_id = room_key[0]
        group_numbers = group_numbers_by_game[game_id]
        group = frozenset(players or [room_key])  # a room without recorded players is a group by itself
        pairing_ids[room_key] = str(group_numbers.setdefault(group, len(group_numbers) + 1))
    return pairing_ids


def _get_room_key(trial: Row) -> tuple:
    """Return the game id, the stage number and the room number of `trial`."""
    return trial["gameid"], trial.get("stagenum"), trial.get("roomnum")
