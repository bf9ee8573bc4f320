"""The logic of a study: joining, presenting a round and recording an answer. `pages.py` exposes it over HTTP."""

import hashlib
import logging
import threading
import time
from difflib import get_close_matches
from functools import partial
from typing import Any

import torch

from refgame.agents.compatibility import find_known_words
from refgame.agents.llm.chat import find_chat_agents
from refgame.experiments import RunFolder
from refgame.experiments.fingerprints import compute_study_fingerprint
from refgame.experiments.run_folder import has_task_output
from refgame.games import Game, Outcome
from refgame.games.records import Record, iter_outcome_records
from refgame.utils.errors import MAX_MESSAGE_CHARACTERS, replace_unprintable_characters

from .design import StudyDesign, Trial
from .partners import AgentDispatcher
from .session_store import InvalidRequestError, ParticipantSession, PartnerMessage, SessionStore
from .settings import StudySettings
from .texts import format_completion_url, render_markdown_file

MAX_PARTICIPANT_ID_LENGTH = 100  # characters
_MAX_SUGGESTED_WORDS = 6
logger = logging.getLogger(__package__)


class AmbiguousParticipantError(InvalidRequestError):
    """A join request has no participant id, and comes from a browser that already has a session."""


class StudyService:
    """Runs the games of a study's participants. Its methods are thread-safe, and a repeated answer has no effect."""

    def __init__(self, game: Game, settings: StudySettings, run_directory: RunFolder) -> None:
        self.game = game
        self.settings = settings
        self.episodes_path = run_directory.episodes_path
        self.consent_html = render_markdown_file("consent", settings.consent)
        self.instructions_html = render_markdown_file("instructions", settings.instructions)
        if not has_task_output(run_directory.path, "serve"):
            settings.require_participant_role()
        self.consent_checksum = _compute_checksum(self.consent_html) if self.consent_html else None
        self.is_id_required = "{participant}" in (settings.completion or "")
        self.design = StudyDesign(game, settings)
        self.practice_design = StudyDesign.build_practice_design(game, settings)

        practice_fingerprint = self.practice_design.fingerprint if self.practice_design else None
        fingerprint = compute_study_fingerprint(settings, self.design.fingerprint, practice_fingerprint)
        previous_results = run_directory.begin("serve", fingerprint)
        if previous_results:
            run_directory.restore_curves({})  # marks the run as unfinished, so that it can take more participants
        self.session_store = SessionStore(run_directory.path, lambda session: len(self.design.get_row_indices(session)))
        self.game_lock = threading.Lock()  # guards the game and the agents, since a user's may not be thread-safe
        self.agent_dispatcher = AgentDispatcher(game, self.game_lock, self.session_store)

    def get_or_create_session(
        self,
        participant_id: str,
        browser_id: str,
        role: str,
        query_ids: dict[str, str] | None = None,
        is_new: bool = False,
    ) -> ParticipantSession:
        """Return the session of `participant_id`, and create it if there is none.

        Args:
            participant_id: may be empty, unless the completion URL needs it.
            browser_id: the id in the browser's cookie.
            role: the role that the participant chose; `settings.seat` overrides it.
            query_ids: the other ids in the URL, or None if `participant_id` was typed.
            is_new: whether a participant without an id has confirmed that no session of `browser_id` is theirs.
        """
        if len(participant_id) > MAX_PARTICIPANT_ID_LENGTH:
            raise InvalidRequestError(f"An id can have at most {MAX_PARTICIPANT_ID_LENGTH} characters.")
        with self.session_store.lock:
            if session := self.session_store.find_by_participant(participant_id):
                if session.browser != browser_id and query_ids is None:  # two participants may type the same id
                    raise InvalidRequestError("That id is taken. If it is yours, use the browser in which you began.")
                return session
            if self.is_id_required and not participant_id:
                raise InvalidRequestError("Please give your participant id.")
            role = self.settings.seat or role
            if role not in self.settings.participant_roles:
                raise InvalidRequestError("Choose a seat.")
            browser_sessions = [] if participant_id else self.session_store.find_by_browser(browser_id)
            if browser_sessions:
                latest_session = browser_sessions[-1]
                is_unused = not latest_session.participant and not latest_session.all_records
                if is_unused and latest_session.seat == role:  # a duplicate request
                    return latest_session
                if not is_new:
                    raise AmbiguousParticipantError(
                        "Someone has already begun in this browser. Please choose below whether that was you."
                    )
            metadata = {"joined": _format_current_time(), **(query_ids or {})}
            if self.consent_checksum:
                metadata["consent"] = self.consent_checksum
            order_count = self.design.count_orders(role)
            session = self.session_store.create_session(participant_id, browser_id, role, order_count, metadata)
        logger.info("%s has joined as %s", _format_log_name(session), role)
        return session

    def find_resumable_session(self, browser_id: str) -> ParticipantSession | None:
        """Return the session that the welcome page offers to resume: the latest of `browser_id`.

        A finished session with a participant id is not offered, so its completion link requires that id.
        """
        browser_sessions = self.session_store.find_by_browser(browser_id)
        if not browser_sessions:
            return None
        latest_session = browser_sessions[-1]
        if latest_session.participant and self.session_store.get_status(latest_session) == "finished":
            return None
        return latest_session

    def get_page_state(self, session: ParticipantSession) -> dict[str, Any]:
        """Return the current round of `session` for the page, or the final screen, and record the presentation.

        A listener's state contains neither the target nor the speaker's name.
        """
        with session.lock:
            if self.session_store.get_status(session) == "finished":
                return self._build_final_state(session)
            design, previous_records = self._get_current_phase(session)
            trial = self._get_current_trial(session)
            is_practice = design is self.practice_design
            stimulus_id = trial.stimulus_id
            if stimulus_id and is_practice:
                stimulus_id = f"practice {stimulus_id}"
            message = None
            if session.seat == "listener":
                message = self._get_partner_message(design, trial, session, stimulus_id)
            presentation = self.session_store.record_presentation(session, message, stimulus_id)
            round_label = "Practice round" if is_practice else "Round"
            seconds_since_first_presentation = max(0, presentation["at"] - session.presentations[0]["at"])
            state = {
                "step": presentation["step"],
                "title": f"{round_label} {len(previous_records) + 1} of {len(design.get_row_indices(session))}",
                "candidates": self.game.names(trial.participant_round.rounds.context)[0],
                "earlier_milliseconds": 1000 * seconds_since_first_presentation,
            }
        if message is None:
            return state | {"target": int(trial.participant_round.rounds.target)}
        return state | {"message": self.game.renderer.format_message(presentation["message"], design.source_columns)}

    def submit_answer(self, session: ParticipantSession, step: Any, answer: Any, milliseconds: Any) -> dict[str, Any]:
        """Play and save the current round of `session`, and return the feedback for the page.

        Args:
            session: the participant's session. The other arguments are unvalidated JSON values.
            step: the round's number, from 1 and including practice. For an answered round, the first answer is kept.
            answer: a listener's candidate index, or a speaker's message.
            milliseconds: the response time.
        """
        with session.lock:
            is_listener = session.seat == "listener"
            if type(step) is int and 1 <= step <= len(session.all_records):
                saved_answer = session.all_records[step - 1]["choice" if is_listener else "message"]
                return self._build_feedback(session, step) if answer == saved_answer else {"answered_elsewhere": True}
            if step != len(session.all_records) + 1 or not session.presentations:
                raise InvalidRequestError("That round is not the one in play. Please reload the page.")
            if type(milliseconds) not in (int, float) or not 0 <= milliseconds < 1e12:
                raise InvalidRequestError("The answer came without its time. Please reload the page.")

            design, _ = self._get_current_phase(session)
            trial = self._get_current_trial(session)
            if is_listener:
                outcome = self._build_choice_outcome(trial, session, answer)
                is_unreadable = PartnerMessage.from_presentation(session.presentations[0]).is_unreadable
            else:
                outcome, is_unreadable = self._send_message(design, trial, answer)
            record = self._build_record(session, trial, outcome, milliseconds)
            partner = design.partners_by_participant_role[session.seat][trial.agent_name]
            if find_chat_agents(partner):
                record["unreadable_answer"] = is_unreadable
            self.session_store.save_record(session, record, is_practice=design is self.practice_design)
            if self.session_store.get_status(session) == "finished":
                logger.info("%s has finished", _format_log_name(session))
            return self._build_feedback(session, len(session.all_records))

    def _get_current_phase(self, session: ParticipantSession) -> tuple[StudyDesign, list[Record]]:
        """Return the design that `session` is in, the practice or the main one, and its records in that design."""
        if self.practice_design and len(session.practice_records) < len(self.practice_design.get_row_indices(session)):
            return self.practice_design, session.practice_records
        return self.design, session.study_records

    def _get_current_trial(self, session: ParticipantSession) -> Trial:
        if session.current_trial is None:
            design, previous_records = self._get_current_phase(session)
            with self.game_lock:
                session.current_trial = design.build_trial(session, previous_records)
        return session.current_trial

    def _get_partner_message(
        self, design: StudyDesign, trial: Trial, session: ParticipantSession, stimulus_id: str | None
    ) -> PartnerMessage:
        """Return the speaker agent's message for `trial`.

        An agent may be nondeterministic, so a message that was already presented is reused, even after a restart.
        """
        if session.presentations:
            return PartnerMessage.from_presentation(session.presentations[0])
        if stimulus_id in self.session_store.messages_by_stimulus:
            return self.session_store.messages_by_stimulus[stimulus_id]
        speaker = design.partners_by_participant_role["listener"][trial.agent_name]
        text, has_unreadable_answer = self.agent_dispatcher.call_agent(
            speaker, trial.agent_name, "speaker", partial(design.generate_message, trial)
        )
        return PartnerMessage(text, is_unreadable=has_unreadable_answer and not text)

    def _build_choice_outcome(self, trial: Trial, session: ParticipantSession, choice_index: Any) -> Outcome:
        """Validate a participant's `choice_index`, and return the outcome of `trial` with that choice."""
        if type(choice_index) is not int or not 0 <= choice_index < trial.participant_round.rounds.context.size:
            raise InvalidRequestError("Pick one of the candidates.")
        messages = self.game.read([session.presentations[0]["message"]])
        return trial.participant_round.build_outcome(messages, torch.tensor([choice_index]))

    def _send_message(self, design: StudyDesign, trial: Trial, text: Any) -> tuple[Outcome, bool]:
        """Send `text` to the listener agent. Return the outcome, and whether a chat model's answer was unreadable."""
        if not isinstance(text, str) or not text.strip():
            raise InvalidRequestError("Write a message first.")
        if len(text) > MAX_MESSAGE_CHARACTERS:
            raise InvalidRequestError(f"A message can have at most {MAX_MESSAGE_CHARACTERS:,} characters.")
        text = text.encode(errors="replace").decode()  # JSON can contain lone surrogates, which cannot be saved
        listener = design.partners_by_participant_role["speaker"][trial.agent_name]
        self._require_known_word(text, listener)

        def call_listener(agent: Any) -> Outcome:
            messages = self.game.read([text])  # not truncated: `max_words` does not apply to participants
            return trial.participant_round.run_listener(agent, messages)

        return self.agent_dispatcher.call_agent(listener, trial.agent_name, "listener", call_listener)

    def _require_known_word(self, text: str, listener: Any) -> None:
        """Raise InvalidRequestError, with suggestions, if `listener` has a fixed vocabulary with no word of `text`.

        Such a listener ignores all other words, so its choice would be a guess.
        """
        if not self.game.kit.has_word_list:
            return
        known_words = find_known_words(listener, self.game)
        if not known_words:
            return
        words = self.game.tokenize(text)
        if not set(words).isdisjoint(known_words):
            return
        display_words = list(dict.fromkeys(map(self.game.renderer.to_natural_language, known_words)))
        similar_words = []
        for word in words[:_MAX_SUGGESTED_WORDS]:
            similar_words += get_close_matches(word, display_words, n=2, cutoff=0.5)
        suggestions = list(dict.fromkeys([*similar_words, *display_words]))[:_MAX_SUGGESTED_WORDS]
        quoted_suggestions = ", ".join(f"“{word}”" for word in suggestions)
        raise InvalidRequestError(
            f"The listener does not know “{', '.join(words) or text}”. Try words such as {quoted_suggestions}."
        )

    def _build_record(self, session: ParticipantSession, trial: Trial, outcome: Outcome, milliseconds: float) -> Record:
        """Return the line of `episodes.jsonl` or `practice.jsonl` for the `outcome` of `trial`."""
        [record] = iter_outcome_records(self.game, outcome, outcome.messages.texts())
        return record | {
            "game": session.game,
            **trial.record_ids,
            "speaker": "human" if session.seat == "speaker" else trial.agent_name,
            "listener": "human" if session.seat == "listener" else trial.agent_name,
            "participant": session.participant,
            "order": session.order,
            "milliseconds": round(milliseconds),
            "showings": len(session.presentations),
            "time": _format_current_time(),
        }

    def _build_feedback(self, session: ParticipantSession, step: int) -> dict[str, Any]:
        """Return the page's feedback on the answered round `step` (from 1, including practice) of `session`."""
        record = session.all_records[step - 1]
        is_practice = step <= len(session.practice_records)
        design = self.practice_design if self.practice_design and is_practice else self.design
        feedback: dict[str, Any] = {}
        should_reveal_outcome = self.settings.feedback or is_practice
        if should_reveal_outcome and record.get("unreadable_answer"):
            feedback["unreadable_answer"] = True
        elif should_reveal_outcome:
            feedback["success"] = record["choice"] == record["target"]
            if design.is_repeated or is_practice:
                feedback |= {"target": record["target"], "choice": record["choice"]}
        if self.practice_design and step == len(self.practice_design.get_row_indices(session)):
            feedback["ends_practice"] = True
        if session.seat == "speaker" and self.game.kit.has_word_list:
            listener = design.partners_by_participant_role["speaker"][record["listener"]]
            known_words = find_known_words(listener, self.game)
            words = self.game.tokenize(record["message"])
            feedback["unknown"] = [word for word in words if known_words and word not in known_words]
        return feedback

    def _build_final_state(self, session: ParticipantSession) -> dict[str, Any]:
        """Return the page state of a finished `session`: the closing text and the completion URL."""
        scored_records = [record for record in session.study_records if not record.get("unreadable_answer")]
        closing_text = "Thank you."
        if self.settings.feedback and scored_records:
            success_count = sum(record["choice"] == record["target"] for record in scored_records)
            closing_text += f" {success_count} of {len(scored_records)} rounds succeeded."
        completion_url = self.settings.completion
        if completion_url:
            completion_url = format_completion_url(completion_url, session.participant)
        return {"done": closing_text, "completion": completion_url}


def _format_log_name(session: ParticipantSession) -> str:
    return replace_unprintable_characters(session.participant) or session.game


def _format_current_time() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _compute_checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
