"""The persistent state of a study: sessions, presented rounds and answers, in append-only JSON Lines files."""

import os
import secrets
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from refgame.games import InputError
from refgame.games.records import Record
from refgame.utils.io import append_or_truncate

DROPOUT_TIMEOUT_SECONDS = 300  # of inactivity, after which a participant counts as having dropped out


class InvalidRequestError(Exception):
    """A participant's request is rejected. This is the only exception whose message is sent to the browser."""


class PartnerMessage(NamedTuple):
    """An agent's message to a participant."""

    text: str
    is_unreadable: bool  # `text` is empty because a chat model's answer could not be parsed

    @classmethod
    def from_presentation(cls, presentation: Record) -> PartnerMessage:
        """Return the message in `presentation`, a line of `showings.jsonl`."""
        return cls(presentation["message"], presentation.get("unreadable_answer", False))


@dataclass
class ParticipantSession:
    """One participant's game. The dataclass fields are the keys of a line of `participants.jsonl`."""

    game: str  # the session's id in the records
    participant: str  # the participant's id, which may be empty
    seat: str  # the participant's role
    order: int  # the counterbalancing order, from 1; see `StudyDesign`
    number: int  # the index among the sessions with this role
    token: str  # the secret in the URL of the session's page
    browser: str  # the random id in the browser's cookie
    about: dict[str, str] = field(default_factory=dict)  # metadata: join time, ids from the URL, consent checksum

    def __post_init__(self) -> None:
        self.practice_records: list[Record] = []
        self.study_records: list[Record] = []
        self.presentations: list[Record] = []  # one for each time that the current round was sent to a page
        self.current_trial: Any = None  # the current round's `Trial`, once it has been built
        self.last_activity_time = 0.0  # seconds since the epoch
        self.lock = threading.Lock()  # serializes this participant's requests

    @property
    def all_records(self) -> list[Record]:
        """The records of the practice rounds, followed by those of the study."""
        return self.practice_records + self.study_records


class SessionStore:
    """Loads and saves the sessions in `directory`. Each change is synced to disk before it is applied in memory.

    `count_rounds(session)` returns the number of rounds that a session must play, excluding practice.
    """

    def __init__(self, directory: Path, count_rounds: Callable[[ParticipantSession], int]) -> None:
        self.directory = directory
        self.count_rounds = count_rounds
        self.lock = threading.RLock()
        self.sessions_by_token = {
            record["token"]: ParticipantSession(**record) for record in self._read_records("participants.jsonl")
        }
        self.records = self._read_records("episodes.jsonl")
        self.messages_by_stimulus: dict[str, PartnerMessage] = {}
        self.chat_usage: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # by agent name and role
        for record in self._read_records("chat.jsonl"):
            self.chat_usage[record["agent"], record["role"]].update(record["usage"])
        self._restore_session_progress()

    def find_by_participant(self, participant_id: str) -> ParticipantSession | None:
        """Return the session of `participant_id`, ignoring case. An empty id matches none."""
        if not participant_id:
            return None
        with self.lock:
            for session in self.sessions_by_token.values():
                if session.participant.casefold() == participant_id.casefold():
                    return session
        return None

    def find_by_browser(self, browser_id: str) -> list[ParticipantSession]:
        """Return the sessions that were created with `browser_id`, oldest first."""
        with self.lock:
            return [session for session in self.sessions_by_token.values() if session.browser == browser_id]

    def create_session(
        self, participant_id: str, browser_id: str, role: str, order_count: int, metadata: dict[str, str]
    ) -> ParticipantSession:
        """Create and save a session, in the least used of the `order_count` orders of `role`."""
        with self.lock:
            role_sessions = [session for session in self.sessions_by_token.values() if session.seat == role]
            record: dict[str, Any] = {
                "game": secrets.token_hex(6),
                "participant": participant_id,
                "seat": role,
                "order": self._select_order(role_sessions, order_count),
                "number": len(role_sessions),
                "token": secrets.token_urlsafe(16),
                "browser": browser_id,
                "about": metadata,
            }
            self._append_record("participants.jsonl", record)
            session = ParticipantSession(**record)
            self.sessions_by_token[session.token] = session
            session.last_activity_time = time.time()
            return session

    def get_status(self, session: ParticipantSession) -> str:
        """Return the status of `session`: "finished", "playing" or "dropped out"."""
        if len(session.study_records) >= self.count_rounds(session):
            return "finished"
        idle_seconds = time.time() - session.last_activity_time
        return "playing" if idle_seconds < DROPOUT_TIMEOUT_SECONDS else "dropped out"

    def record_presentation(
        self, session: ParticipantSession, message: PartnerMessage | None, stimulus_id: str | None
    ) -> Record:
        """Save and return a record that the current round of `session` is sent to the page, with `message` if any.

        If a message is already stored for `stimulus_id`, the record has that one instead.
        """
        with self.lock:
            presentation = {"game": session.game, "step": len(session.all_records) + 1, "at": time.time()}
            if message is not None:
                message = self.messages_by_stimulus.get(stimulus_id or "", message)
                presentation |= {"message": message.text, "stimulus": stimulus_id}
                if message.is_unreadable:
                    presentation["unreadable_answer"] = True
            self._append_record("showings.jsonl", presentation)
            self._apply_presentation(session, presentation)
            session.last_activity_time = time.time()
            return presentation

    def save_record(self, session: ParticipantSession, record: Record, is_practice: bool) -> None:
        """Save the `record` of an answered round, and advance `session` to its next round."""
        with self.lock:
            if is_practice:
                self._append_record("practice.jsonl", record)
                session.practice_records.append(record)
            else:
                self._append_record("episodes.jsonl", record)
                session.study_records.append(record)
                self.records.append(record)
            session.last_activity_time = time.time()
            session.presentations = []
            session.current_trial = None

    def save_chat_usage(self, agent_name: str, role: str, usage: dict[str, int]) -> None:
        """Append the `usage` counts of one call to `chat.jsonl`, and add them to `chat_usage`."""
        with self.lock:
            self._append_record("chat.jsonl", {"agent": agent_name, "role": role, "usage": usage})
            self.chat_usage[agent_name, role].update(usage)

    def _restore_session_progress(self) -> None:
        """Rebuild each session's records, presentations and activity time from the files."""
        sessions_by_game = {session.game: session for session in self.sessions_by_token.values()}
        for record in self._read_records("practice.jsonl"):
            if session := sessions_by_game.get(record["game"]):
                session.practice_records.append(record)
        for record in self.records:
            if session := sessions_by_game.get(record["game"]):
                session.study_records.append(record)

        presentations = self._read_records("showings.jsonl")
        # The time for which the server was down does not count towards the dropout timeout.
        downtime_seconds = time.time() - max((presentation["at"] for presentation in presentations), default=0)
        for presentation in presentations:
            if session := sessions_by_game.get(presentation["game"]):
                self._apply_presentation(session, presentation)
                session.last_activity_time = presentation["at"] + downtime_seconds

    def _select_order(self, sessions: list[ParticipantSession], order_count: int) -> int:
        """Return the order with the fewest finished or playing `sessions`, so that a dropout is replaced.

        Ties go to the order with the fewest finished sessions.
        """
        counts = Counter((session.order, self.get_status(session)) for session in sessions)

        def get_sort_key(order: int) -> tuple[int, int]:
            finished_count = counts[order, "finished"]
            return finished_count + counts[order, "playing"], finished_count

        return min(range(1, order_count + 1), key=get_sort_key)

    def _apply_presentation(self, session: ParticipantSession, presentation: Record) -> None:
        """Update the in-memory state with a `presentation` that is already on disk."""
        if stimulus_id := presentation.get("stimulus"):
            self.messages_by_stimulus.setdefault(stimulus_id, PartnerMessage.from_presentation(presentation))
        if presentation["step"] == len(session.all_records) + 1:
            session.presentations.append(presentation)

    def _append_record(self, file_name: str, record: Record) -> None:
        append_or_truncate(self.directory / file_name, orjson.dumps(record) + b"\n", sync=True)

    def _read_records(self, file_name: str) -> list[Record]:
        """Return the records in `file_name`, if it exists, and repair an unterminated last line.

        A partial line, as after a power failure, is removed. It was never acknowledged, so the page sends it again.
        """
        path = self.directory / file_name
        if not path.exists():
            return []
        content = path.read_bytes()
        *lines, unterminated_line = content.split(b"\n")
        try:
            records = [orjson.loads(line) for line in lines if line.strip()]
        except orjson.JSONDecodeError:
            raise InputError(f"{path} has a line that is not valid JSON: it is corrupt, or was edited") from None
        if unterminated_line:
            try:
                records.append(orjson.loads(unterminated_line))
                append_or_truncate(path, b"\n")
            except orjson.JSONDecodeError:
                os.truncate(path, len(content) - len(unterminated_line))
        return records
