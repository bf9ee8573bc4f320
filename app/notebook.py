"""Functions for notebooks: query one agent on one round, load episodes as a data frame, and display them inline."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import orjson
import pandas as pd
import torch

from refgame.agents import PragmaticSpeaker
from refgame.agents.compatibility import find_incompatibility
from refgame.agents.rollout import RoundBatch
from refgame.experiments import play
from refgame.experiments.evaluation.assignment import assign_agents
from refgame.experiments.evaluation.explain import (
    add_listener_alternatives,
    add_speaker_alternatives,
    compute_literal_log_probs,
    has_literal_base,
    rank_speaker_alternatives,
)
from refgame.experiments.evaluation.settings import PlaySettings
from refgame.experiments.reporting.page import render_episode_template
from refgame.experiments.settings import resolve_game_and_settings
from refgame.games import Dice, Game, InputError, load_game
from refgame.games.records import Record
from refgame.games.registry import get_game_settings
from refgame.games.rendering import render_episode_line
from refgame.utils.config import reject_unused_setting
from refgame.utils.errors import make_unknown_name_error

__all__ = ["ask_listener", "ask_speaker", "play_episodes", "read_episodes", "show"]
_DEFAULT_DISPLAYED_EPISODE_COUNT = 12
_MAX_DISPLAYED_ALTERNATIVES = 12


@dataclass
class EpisodeDisplay:
    """Episodes that display as HTML cards in a notebook, and as lines of text elsewhere."""

    game: Game = field(repr=False)
    episodes: list[Record]
    notes: list[str]  # warnings, such as that the candidates are outside an agent's training distribution

    def _repr_html_(self) -> str:
        return render_episode_template("inline.html", self.game, self.episodes, notes=self.notes)

    def __repr__(self) -> str:
        lines = [render_episode_line(self.game, episode, use_swatches=False).plain for episode in self.episodes]
        return "\n".join([*lines, *self._format_details(), *self.notes])

    def _format_details(self) -> list[str]:
        """Return the lines of `repr` between the episodes and the notes."""
        return []


@dataclass(repr=False)
class SpeakerResponse(EpisodeDisplay):
    """The result of `ask_speaker`."""

    message: str
    alternatives: dict[str, float]  # a pragmatic speaker's probability of each message, the best message first

    def _format_details(self) -> list[str]:
        alternatives = list(self.alternatives.items())[:_MAX_DISPLAYED_ALTERNATIVES]
        return [f"{probability:8.1%}  {message!r}" for message, probability in alternatives]


@dataclass(repr=False)
class ListenerResponse(EpisodeDisplay):
    """The result of `ask_listener`."""

    choice: int  # an index into the candidates
    probabilities: list[float]

    def _format_details(self) -> list[str]:
        return ["".join(f"{probability:^17.1%}" for probability in self.probabilities)]


def ask_speaker(
    game: Any, speaker: Any, candidates: Sequence[str], target: int = 0, **settings: Any
) -> SpeakerResponse:
    """Return the `message` of `speaker` for `candidates[target]`, and a pragmatic speaker's `alternatives`.

    Args:
        game, speaker: as for `play`.
        candidates: two or more, in the format of a table of rounds.
        target: an index into `candidates`.
        settings: `rsa`, `chat`, `decoding`, `seed`, and the game's settings.

    >>> ask_speaker("objects", "s1", ["blue circle", "blue square", "green square"]).message
    'circle'
    """
    decoding = PlaySettings(decoding=settings.get("decoding", "best")).decoding
    # `rsa.alpha` is rejected with `decoding=best`, but here it always affects the alternatives' probabilities.
    sampling_settings = settings | {"decoding": "sample"}
    round_batch, agent, notes = _prepare_query(game, "speaker", speaker, candidates, {}, sampling_settings)
    if not isinstance(target, Integral) or not 0 <= target < len(candidates):
        raise InputError(f"target must be an index into candidates, from 0 to {len(candidates) - 1}, not {target!r}")
    rounds = replace(round_batch.rounds, target=torch.tensor([target]))
    round_batch = replace(round_batch, rounds=rounds)

    [message] = round_batch.run_speaker(agent, decoding == "sample").texts()
    alternatives: dict[str, float] = {}
    if isinstance(agent, PragmaticSpeaker):
        [alternatives] = rank_speaker_alternatives(agent, round_batch)
    episode = _build_record(round_batch, message, target=target)
    add_speaker_alternatives([episode], [alternatives])
    return SpeakerResponse(round_batch.game, [episode], notes, message, alternatives)


def ask_listener(
    game: Any,
    listener: Any,
    candidates: Sequence[str],
    message: str,
    prior: Sequence[float] | None = None,
    **settings: Any,
) -> ListenerResponse:
    """Return the `choice` of `listener` for `message`, an index into `candidates`, and their `probabilities`.

    Args:
        game, listener: as for `play`.
        candidates: two or more, in the format of a table of rounds.
        message: the text that the listener receives.
        prior: a weight for each candidate.
        settings: `rsa`, `chat`, `seed`, and the game's settings.

    >>> ask_listener("objects", "l2", ["blue square", "blue circle", "green square"], "blue").choice
    0
    """
    extra_columns: dict[str, Any] = {"message": message}
    if prior is not None:
        if len(prior) != len(candidates):
            raise InputError(f"prior has {len(prior)} weights for {len(candidates)} candidates")
        extra_columns["prior"] = list(prior)
    round_batch, agent, notes = _prepare_query(game, "listener", listener, candidates, extra_columns, settings)

    outcome = round_batch.run_listener(agent, round_batch.recorded_messages)
    choice = int(outcome.choice)
    probabilities = outcome.log_probs[0].exp().tolist()
    episode = _build_record(round_batch, message, choice=choice, probabilities=probabilities)
    if has_literal_base(agent):
        literal_log_probs = compute_literal_log_probs(agent, round_batch, round_batch.recorded_messages)
        episode["literal"] = literal_log_probs[0].exp().tolist()
        add_listener_alternatives([episode], agent, round_batch)
    return ListenerResponse(round_batch.game, [episode], notes, choice, probabilities)


def read_episodes(run: Path | str) -> pd.DataFrame:
    """Return a data frame with a row for each episode of `run`, and an added `success` column.

    Args:
        run: the path of a run directory, or of its `episodes.jsonl`.

    >>> read_episodes("runs/first").groupby("condition")["success"].mean()  # doctest: +SKIP
    """
    path = Path(run).expanduser()
    if path.is_dir():
        path /= "episodes.jsonl"
    with path.open("rb") as file:
        try:
            frame = pd.DataFrame([_parse_record(line) for line in file if line.strip()])
        except orjson.JSONDecodeError:
            raise InputError(f"{path} is not a run's episodes.jsonl, or is truncated") from None
    if "choice" not in frame:
        return frame
    return frame.assign(success=frame["choice"] == frame["target"])


def play_episodes(game: Any, speaker: Any = None, listener: Any = None, **settings: Any) -> pd.DataFrame:
    """Run `play`, and return its episodes as a data frame. The results are in the frame's `attrs`.

    Args:
        game, speaker, listener, settings: as for `play`.

    >>> len(play_episodes("objects", "s1", "l2", episodes=20))
    20
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = play(game, speaker, listener, temporary_directory, **settings)
        frame = read_episodes(temporary_directory)
    frame.attrs = dict(results)
    return frame


def show(
    game: Any, episodes: pd.DataFrame | pd.Series, count: int = _DEFAULT_DISPLAYED_EPISODE_COUNT
) -> EpisodeDisplay:
    """Return an object that displays `episodes` as cards in a notebook, and as lines of text elsewhere.

    Args:
        game: the game in which they were played.
        episodes: a data frame from `play_episodes` or `read_episodes`, or one of its rows.
        count: the number of rows to display, from the first.

    >>> len(show("objects", play_episodes("objects", episodes=20), 3).episodes)
    3
    """
    rows = [episodes.to_dict()] if isinstance(episodes, pd.Series) else episodes.head(count).to_dict("records")
    # pandas fills a key that a record lacks with NaN, the only value that differs from itself.
    records = [{key: value for key, value in row.items() if value == value} for row in rows]
    return EpisodeDisplay(load_game(game), records, [])


def _prepare_query(
    game: Any,
    role: str,
    agent_spec: Any,
    candidates: Sequence[str],
    extra_columns: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> tuple[RoundBatch, Any, list[str]]:
    """Return a batch of one round with `candidates` in their order, the agent for `role` on the CPU, and warnings.

    The round is loaded as a one-row table with `extra_columns`, so it is validated as `rounds=` is.
    """
    _validate_query(game, role, candidates, settings)
    table = pd.DataFrame([{"context": list(candidates), "target": 0, **extra_columns}])
    agent_specs = {"speaker": "human", "listener": "random", role: agent_spec}  # the other role is a placeholder
    game, play_settings = resolve_game_and_settings(game, PlaySettings, rounds=table, **agent_specs, **settings)
    assignment = assign_agents(game, play_settings)
    rounds = assignment.rounds
    assert rounds

    agents = assignment.speakers if role == "speaker" else assignment.listeners
    [(agent_name, agent)] = agents.items()
    notes = list(assignment.notes)
    incompatibility = find_incompatibility(agent, game, rounds, () if rounds.said is None else rounds.said)
    if incompatibility:
        notes.append(f"{agent_name} {incompatibility}.")
    dice = Dice.for_episodes(play_settings.seed, range(1))
    return RoundBatch(game, rounds, dice), agent.cpu(), notes


def _validate_query(game: Any, role: str, candidates: Sequence[str], settings: Mapping[str, Any]) -> None:
    """Raise InputError if `candidates` are malformed, or if a key of `settings` does not apply to `role`."""
    if isinstance(candidates, str) or len(candidates) < 2 or not all(str(name).strip() for name in candidates):
        raise InputError("candidates must be a list of two or more, none of them empty")
    if role == "listener" and "decoding" in settings:
        reject_unused_setting("decoding", "on a listener")
    valid_keys = ["rsa", "chat", "decoding", "seed", *get_game_settings(game)]
    for key in settings:
        if key not in valid_keys:
            raise make_unknown_name_error("setting", key, valid_keys)


def _parse_record(line: bytes) -> Record:
    """Parse one line of `episodes.jsonl`. A `target_log_probability` of null becomes -inf.

    A line from release 0.2.0 or earlier lacks that key, and gets the logarithm of its rounded probability.
    """
    record = orjson.loads(line)
    if "probabilities" in record and record.get("target_log_probability") is None:
        probability = record["probabilities"][record["target"]]
        record["target_log_probability"] = math.log(probability) if probability else -math.inf
    return record


def _build_record(round_batch: RoundBatch, message: str, **extra_fields: Any) -> Record:
    """Return the episode record of the single round in `round_batch`."""
    candidate_names = round_batch.game.names(round_batch.rounds.context)[0]
    return {"context": candidate_names, "message": message, **extra_fields}
