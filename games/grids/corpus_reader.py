"""Loading of McDowell & Goodman's corpus, and of any game log in its format.

A log has one JSON object per game, with `gameid` and `records`. A record is a round: its `events` are the players'
utterances, a `state` that holds the grids, and an `action` that holds the listener's click.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from refgame.games.colors.corpora import LINE_BREAK, validate_hsl_colors
from refgame.games.colors.space import convert_hsl_to_rgb, quantize_rgb
from refgame.games.corpus_reader import CorpusReader
from refgame.games.datasets.rounds import build_recorded_rounds
from refgame.games.datasets.table import Table
from refgame.games.kit import SPLITS
from refgame.games.messages import check_message_length
from refgame.games.rounds import Context, Rounds, pad_candidates
from refgame.utils.downloads import RemoteFile, fetch_file
from refgame.utils.errors import InputError

from .sampling import CELL_COUNT

_BASE_URL = "https://raw.githubusercontent.com/forkunited/ltprg/4e40d3571d229023df0f845c68643024e04bc202/examples/games"
GAMES_FILE = RemoteFile(
    "grids/games.jsonl",
    f"{_BASE_URL}/json/colorGrids/clean/0",
    "667cf8f24e1917337151f585e56eaf26ef81eadd2ba712e657f425793a246102",
)
SPLITS_FILE = RemoteFile(
    "grids/splits.json",
    f"{_BASE_URL}/splits/colorGrids_merged",
    "fb52e041340aeb4aae426a515c4ae282eeebf31ace1e310b360af8117a655d44",
)
_PUBLISHED_ROUND_COUNT = 10_843
_HSL_MAXIMA = (360, 100, 100)


@dataclass(frozen=True)
class _LoggedRound:
    """A round that has grids, a click and at least one message of the speaker."""

    game_id: str
    number: Any
    condition: str
    hsl_grids: list[list[list[float]]]  # [candidate][cell][channel], the target first
    choice: int  # an index into `hsl_grids`
    message: str  # all of the speaker's messages, joined by `LINE_BREAK`
    has_listener_chat: bool


class GridCorpusReader(CorpusReader):
    """Reads the published corpus, and game logs in its format."""

    def resolve_corpus_path(self, corpus: Path | str | None) -> Path:
        """Return the path of `corpus`; for None, that of the published corpus."""
        return fetch_file(GAMES_FILE, self.game.data) if corpus is None else super().resolve_corpus_path(corpus)

    def is_custom_table(self, columns: list[str]) -> bool:
        """Return whether `columns` are the keys of a game in McDowell & Goodman's format."""
        return "gameid" in columns and "records" in columns

    def read_custom_table(self, table: Table, is_corpus: bool = False) -> Rounds:
        """Return the complete rounds of the game log `table`. `Rounds.left_out` counts the others."""
        parsed_records = []
        for row_number, game_log in table.json_objects.items():
            with table.annotate_row_errors(row_number):
                parsed_records += _parse_game(game_log)
        entries = [entry for entry in parsed_records if entry is not None]
        if not entries:
            raise InputError(f"{table.name} has no JSON record with a state, an action and a speaker's utterance")

        def get_column(name: str) -> np.ndarray:
            return np.array([getattr(entry, name) for entry in entries], dtype=object)

        hsl_grids, context_sizes = pad_candidates([entry.hsl_grids for entry in entries])
        hsl = torch.tensor(hsl_grids, dtype=torch.float64) / torch.tensor(_HSL_MAXIMA)
        source = {
            "game": get_column("game_id"),
            "round": get_column("number"),
            "listener_chat": get_column("has_listener_chat").astype(bool),
        }
        incomplete_count = len(parsed_records) - len(entries)
        return build_recorded_rounds(
            self.game,
            table,
            Context(quantize_rgb(convert_hsl_to_rgb(hsl)).flatten(2)),
            get_column("condition"),
            said=get_column("message"),
            choice=torch.tensor([entry.choice for entry in entries]),
            source=source,
            sizes=context_sizes,
            left_out={"lack the grids, a click or a message": incomplete_count} if incomplete_count else {},
        )

    def get_published_splits(self, rounds: Rounds) -> np.ndarray | None:
        """Return `[round]` indices into `SPLITS`, or None if `rounds` are not the published corpus.

        It is recognized by its round count and game ids, not by its hash, so a re-saved file keeps its splits.
        """
        if len(rounds) != _PUBLISHED_ROUND_COUNT or "game" not in rounds.source:
            return None
        games_by_split = json.loads(fetch_file(SPLITS_FILE, self.game.data).read_bytes())["parts"]
        split_by_game = {game_id: index for index, split in enumerate(SPLITS) for game_id in games_by_split[split]}
        if not split_by_game.keys() >= set(rounds.source["game"]):
            return None
        return np.array([split_by_game[game_id] for game_id in rounds.source["game"]])


def _parse_game(game_log: dict[str, Any]) -> list[_LoggedRound | None]:
    """Return the result of `_parse_record` for each record of `game_log`. Raise `InputError` if one is malformed."""
    try:
        return [_parse_record(str(game_log["gameid"]), record) for record in game_log["records"]]
    except InputError:  # a subclass of ValueError
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"it is not a game in McDowell & Goodman's format: {cause}") from None


def _parse_record(game_id: str, record: dict[str, Any]) -> _LoggedRound | None:
    """Return the round in `record`, or None if it lacks a state, an action or a speaker's message."""
    events = record["events"]
    states = [event["state"] for event in events if event["eventType"] == "state"]
    actions = [event["action"] for event in events if event["eventType"] == "action"]
    utterances = [event for event in events if event["eventType"] == "utterance"]
    texts = [_format_contents(event["contents"]) for event in utterances if event["sender"] == "speaker"]
    message = f" {LINE_BREAK} ".join(text for text in texts if text)
    if not (states and actions and message):
        return None
    check_message_length(message)

    state = states[0]
    grid_indices = list(range(len(state["objs"])))
    clicked_position = actions[0]["lClicked"]  # on the listener's screen
    if len(grid_indices) < 2 or state["target"] not in grid_indices or clicked_position not in grid_indices:
        raise InputError(f"round {record['roundNum']} needs two or more objs, with target and lClicked among them")
    grid_indices.sort(key=lambda index: index != state["target"])
    return _LoggedRound(
        game_id=game_id,
        number=record["roundNum"],
        condition=state["condition"]["name"].lower(),
        hsl_grids=[_parse_grid(state["objs"][index]) for index in grid_indices],
        choice=grid_indices.index(state["listenerOrder"][clicked_position]),
        message=message,
        has_listener_chat=any(event["sender"] == "listener" for event in utterances),
    )


def _format_contents(contents: Any) -> str:
    """Return the text of an utterance, which may be stored as a number. The log writes some full stops as `~~~`."""
    return "" if contents is None else str(contents).replace("~~~", ".").strip()


def _parse_grid(grid: dict[str, Any]) -> list[list[float]]:
    """Return the HSL colours `[cell][channel]` of `grid`, an element of `objs`."""
    hsl_colors = [shape["color"] for shape in grid["shapes"]]
    if len(hsl_colors) != CELL_COUNT:
        raise InputError(f"a grid has {len(hsl_colors)} shapes, not {CELL_COUNT}")
    validate_hsl_colors(hsl_colors)
    return hsl_colors
