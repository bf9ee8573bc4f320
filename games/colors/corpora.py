"""Loading of Monroe et al.'s English and Chinese corpora, and of any chat log in their format.

A chat log has one row per message. Every row repeats its round's three colours and the listener's click.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from refgame.games.base import Game
from refgame.games.corpus_reader import CorpusReader
from refgame.games.datasets.rounds import build_recorded_rounds, read_rounds
from refgame.games.datasets.table import Row, Table
from refgame.games.messages import check_message_length
from refgame.games.rounds import Context, Rounds
from refgame.utils.downloads import RemoteFile, fetch_file
from refgame.utils.errors import InputError

from .space import convert_hsl_to_rgb, quantize_rgb

_BASE_URL = "https://raw.githubusercontent.com/futurulus/coop-nets/01b1710b71358b224494d3329cc31b3cff9e10f6"
ENGLISH_CORPUS = RemoteFile(
    "colors/filteredCorpus.csv",
    f"{_BASE_URL}/behavioralAnalysis/humanOutput/filteredCorpus.csv",
    "5bd3567703b9b8e954112710a53688bd4020dc3413b2149fb067bd8f6b87a508",
)
CHINESE_CORPUS = RemoteFile(
    "colors/filteredCorpusChinese.csv",
    f"{_BASE_URL}/languageAnalysis/data_input_cleaned/filteredCorpus.csv",
    "c797852d62cd13d835d054c3ba600951e395203476aea9631d3271201a7f097c",
)
# A corpus's round count -> {index of the first round of dev, and of test: the prefix of that round's game id}.
_PUBLISHED_SPLIT_STARTS = {
    46_994: {15_665: "2641-2", 31_335: "5913-4"},  # English
    4_258: {1_419: "8805-5f3bc59e", 2_838: "9367-6b5c55e8"},  # Chinese
}
LINE_BREAK = "~"  # the token that separates the messages of one round
_SPEAKER_LABELS = ("speaker", "演说者")
_LISTENER_LABELS = ("listener", "倾听者")
# A patch is one of a round's three colours: the one that the listener clicked, and the two alternatives.
_PATCHES = ("click", "alt1", "alt2")
_PATCH_COLUMNS = [f"{patch}{suffix}" for patch in _PATCHES for suffix in ("status", "locs", "colh", "cols", "coll")]

_RoundKey = tuple[str, str]  # game id and round number


@dataclass
class _LoggedRound:
    """A round of a chat log in which the speaker sent at least one message."""

    first_row: Row
    hsl_colors: list[list[float]]  # [candidate][channel], the target first
    choice: int  # an index into `hsl_colors`
    message: str  # all of the speaker's messages, joined by `LINE_BREAK`


class ColorCorpusReader(CorpusReader):
    """Reads the published corpora, and chat logs in their format."""

    def resolve_corpus_path(self, corpus: Path | str | None) -> Path:
        """Return the path of `corpus`, fetching a published corpus through the game's `data` directory.

        None is the English corpus. `filteredCorpusChinese.csv` is the Chinese one, unless a file of that name exists.
        """
        if corpus is None:
            return fetch_file(ENGLISH_CORPUS, self.game.data)
        if str(corpus) == Path(CHINESE_CORPUS.relative_path).name and not Path(corpus).exists():
            return fetch_file(CHINESE_CORPUS, self.game.data)
        return Path(corpus).expanduser()

    def is_custom_table(self, columns: list[str]) -> bool:
        """Return whether `columns` are those of a chat log in Monroe et al.'s format."""
        return "clickstatus" in columns

    def read_custom_table(self, table: Table, is_corpus: bool = False) -> Rounds:
        """Return the rounds of the chat log `table`."""
        return _read_chat_log(self.game, table)

    def read_corpus(self, path: Path) -> Rounds | None:
        """Return the cached rounds of the corpus at `path`; None for a user's subclass, which may parse it differently.

        The cache cannot be stale, because `resolve_corpus_path` has verified the file's hash.
        """
        from .game import ColorGame  # deferred, because that module imports this one

        if type(self.game) is not ColorGame:
            return None
        return _read_corpus_cached(ColorGame, self.game.context_size, path)

    def get_published_splits(self, rounds: Rounds) -> np.ndarray | None:
        """Return `[round]` indices into `SPLITS`, or None if `rounds` are not one of the published corpora.

        A corpus is recognized by its round count and game ids, not by its hash, so a re-saved file keeps its splits.
        """
        split_starts = _PUBLISHED_SPLIT_STARTS.get(len(rounds))
        game_ids = rounds.source.get("game")
        if split_starts is None or game_ids is None:
            return None
        if not all(game_ids[start].startswith(prefix) for start, prefix in split_starts.items()):
            return None
        return np.digitize(np.arange(len(rounds)), list(split_starts))


@lru_cache(maxsize=1)
def _read_corpus_cached(game_class: type[Game], context_size: int, path: Path) -> Rounds:
    return read_rounds(game_class(context_size), path)


def _read_chat_log(game: Game, table: Table) -> Rounds:
    """Return the rounds of the chat log `table`, as rounds of `game`.

    The speaker's messages in one round are joined by `LINE_BREAK`. A round without a speaker's message is skipped.
    """
    role_column = "sender" if "role" not in table.columns and "sender" in table.columns else "role"
    _validate_chat_log(table, role_column)
    logged_rounds, listener_chat_keys = _group_rows_by_round(table, role_column)
    if not logged_rounds:
        raise InputError(f"{table.name} has no message whose {role_column} is speaker")
    entries = list(logged_rounds.values())

    def get_column(name: str) -> np.ndarray:
        return np.array([entry.first_row.get(name, "NA").strip() for entry in entries], dtype=object)

    hsl = torch.tensor([entry.hsl_colors for entry in entries], dtype=torch.float64)  # [round, candidate, channel]
    hsl = hsl / torch.tensor([360, 100, 100])
    round_numbers = [int(number) if number.isdecimal() else number for _, number in logged_rounds]
    source = {
        "game": get_column("gameid"),
        "round": np.array(round_numbers, dtype=object),
        "speaker": get_column("workeriduniq"),
        "listener_chat": np.array([key in listener_chat_keys for key in logged_rounds]),
    }
    if "split" in table.columns:
        source["split"] = get_column("split")
    return build_recorded_rounds(
        game,
        table,
        Context(quantize_rgb(convert_hsl_to_rgb(hsl))),
        get_column("condition"),
        said=np.array([entry.message for entry in entries], dtype=object),
        choice=torch.tensor([entry.choice for entry in entries]),
        source=source,
    )


def _validate_chat_log(table: Table, role_column: str) -> None:
    """Raise `InputError` if `table` has a missing or misspelled column, or rows merged by a stray quote."""
    required_columns = ["gameid", "roundnum", "clktime", "condition", role_column, "contents", *_PATCH_COLUMNS]
    table.reject_misspelled_columns([*required_columns, "split"])
    for name in required_columns:
        if name not in table.columns:
            raise InputError(f"{table.name} looks like a chat log in Monroe et al.'s format, but has no {name}")
    table.reject_merged_rows(lambda row: len(row) >= len(_PATCH_COLUMNS))


def _group_rows_by_round(table: Table, role_column: str) -> tuple[dict[_RoundKey, _LoggedRound], set[_RoundKey]]:
    """Return the rounds of `table` that have a speaker's message, and the keys of those in which the listener wrote."""
    logged_rounds: dict[_RoundKey, _LoggedRound] = {}
    listener_chat_keys: set[_RoundKey] = set()
    first_click_times: dict[_RoundKey, str] = {}
    for row_number, row in table.rows.items():
        key = (row["gameid"].strip(), row["roundnum"].strip())
        role = row[role_column].strip().lower()
        if first_click_times.setdefault(key, row["clktime"]) != row["clktime"]:
            continue  # a second click duplicates all rows of its round
        if role in _LISTENER_LABELS:
            listener_chat_keys.add(key)
            continue
        text = row["contents"].strip()
        is_corrupt_row = text == "NA" and role not in _SPEAKER_LABELS
        if not text or is_corrupt_row:
            continue
        with table.annotate_row_errors(row_number):
            if role not in _SPEAKER_LABELS or not all(key):
                raise InputError(f"a message needs a gameid, a roundNum, and speaker or listener as its {role_column}")
            if key in logged_rounds:
                logged_rounds[key].message += f" {LINE_BREAK} {row['contents']}"
            else:
                hsl_colors, choice = _parse_colors_and_choice(row)
                logged_rounds[key] = _LoggedRound(row, hsl_colors, choice, row["contents"])
            check_message_length(logged_rounds[key].message)
    return logged_rounds, listener_chat_keys


def validate_hsl_colors(hsl_colors: list[list[float]]) -> None:
    """Raise `InputError` unless each of `hsl_colors` is a hue in degrees, and two percentages."""
    for hue, saturation, lightness in hsl_colors:
        if not (0 <= hue <= 360 and 0 <= saturation <= 100 and 0 <= lightness <= 100):
            raise InputError("a colour's H must be from 0 to 360, and its S and L from 0 to 100")


def _parse_colors_and_choice(row: Row) -> tuple[list[list[float]], int]:
    """Return the HSL colours of `row` (the target, then the distractors in screen order) and the clicked index."""
    is_distractor = {patch: row[f"{patch}status"].strip().lower() != "target" for patch in _PATCHES}
    if sum(is_distractor.values()) != 2:
        raise InputError("exactly one of clickStatus, alt1Status and alt2Status must be target")
    patches = sorted(_PATCHES, key=lambda patch: (is_distractor[patch], row[f"{patch}locs"]))
    try:
        hsl_colors = [[float(row[f"{patch}col{channel}"]) for channel in "hsl"] for patch in patches]
    except ValueError as error:
        raise InputError(f"a colour's H, S or L is not a number ({error})") from None
    validate_hsl_colors(hsl_colors)
    return hsl_colors, patches.index("click")
