"""The study's Flask app. Each route is one path segment and all links are relative, so it works under any prefix."""

import re
import secrets
from functools import lru_cache
from typing import Any

from flask import Flask, Response, abort, redirect, render_template, request
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from refgame.games import InputError
from refgame.utils.errors import MAX_MESSAGE_CHARACTERS, replace_unprintable_characters
from refgame.utils.images import to_data_url

from .results import compute_study_results, list_participants
from .service import MAX_PARTICIPANT_ID_LENGTH, AmbiguousParticipantError, StudyService, logger
from .session_store import InvalidRequestError, ParticipantSession
from .texts import parse_query_ids

MAX_REQUEST_BYTES = 2**16
_COOKIE_NAME = "refgame"
_COOKIE_MAX_AGE_SECONDS = 365 * 24 * 3600
_MAX_PICTURE_SIDE_PIXELS = 480


def make_app(service: StudyService, progress_key: str) -> Flask:
    """Return the Flask app for `service`. The page `/progress` requires `?key=` to equal `progress_key`."""
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.jinja_options = {"undefined": StrictUndefined}

    @lru_cache(maxsize=1024)
    def encode_candidate(name: str) -> dict[str, str]:
        """Return the candidate as JSON. A colour is sent as a picture too, so the page's text does not reveal it."""
        with service.game_lock:
            picture = service.game.picture(name)
        if picture:
            return {"picture": to_data_url(picture, _MAX_PICTURE_SIDE_PIXELS)}
        return {"text": service.game.renderer.get_candidate_label(name)}

    @app.get("/")
    def get_welcome_page() -> str:
        return _render_welcome_page(service)

    @app.post("/")
    def post_welcome_form() -> Any:
        browser_id = _get_or_create_browser_id()
        try:
            session = _join_from_form(service, browser_id)
        except InvalidRequestError as error:
            return _render_welcome_page(service, error), 400
        response = redirect(f"play?game={session.token}", 303)
        response.set_cookie(_COOKIE_NAME, browser_id, _COOKIE_MAX_AGE_SECONDS, path=None, httponly=True, samesite="Lax")
        return response

    @app.get("/play")
    def get_play_page() -> str:
        role = _get_session(service).seat
        return render_template("play.html", service=service, role=role, max_message_length=MAX_MESSAGE_CHARACTERS)

    @app.get("/round")
    def get_round_state() -> dict[str, Any]:
        state = service.get_page_state(_get_session(service))
        return state | {"candidates": [encode_candidate(name) for name in state.get("candidates", [])]}

    @app.post("/round")
    def post_answer() -> dict[str, Any]:
        body = request.json
        if not isinstance(body, dict):
            abort(400)
        session = _get_session(service)
        return service.submit_answer(session, body.get("step"), body.get("answer"), body.get("milliseconds"))

    @app.get("/progress")
    def get_progress_page() -> str:
        if not secrets.compare_digest(request.args.get("key", "").encode(), progress_key.encode()):
            abort(404)
        results = compute_study_results(service)
        return render_template("progress.html", results=results, participants=list_participants(service))

    app.after_request(_add_privacy_headers)
    app.register_error_handler(Exception, _handle_error)
    return app


def _get_session(service: StudyService) -> ParticipantSession:
    """Return the session whose token is the request's `game` parameter, or abort with status 404."""
    session = service.session_store.sessions_by_token.get(request.args.get("game", ""))
    if session is None:
        abort(404)
    return session


def _get_or_create_browser_id() -> str:
    """Return the browser id in the request's cookie or form, or else a new one.

    The form has the id too, because the second request of a double click is sent before the cookie arrives.
    """
    for browser_id in (request.cookies.get(_COOKIE_NAME, ""), request.form.get("browser", "")):
        if re.fullmatch(r"[0-9a-f]{32}", browser_id):
            return browser_id
    return secrets.token_hex(16)


def _render_welcome_page(service: StudyService, error: InvalidRequestError | None = None) -> str:
    """Render the welcome form, with `error` and the submitted values if a submission was rejected."""
    url_participant_id = parse_query_ids(request.args).get("participant", "")
    browser_id = _get_or_create_browser_id()
    return render_template(
        "welcome.html",
        service=service,
        error=error,
        form=request.form,
        browser_id=browser_id,
        url_participant_id=url_participant_id,
        url_session=service.session_store.find_by_participant(url_participant_id),
        resumable_session=None if url_participant_id else service.find_resumable_session(browser_id),
        should_confirm_new=isinstance(error, AmbiguousParticipantError) or "is_new" in request.form,
        max_id_length=MAX_PARTICIPANT_ID_LENGTH,
    )


def _join_from_form(service: StudyService, browser_id: str) -> ParticipantSession:
    """Return the new or existing session that the submitted welcome form asks for."""
    query_ids = parse_query_ids(request.args)
    url_participant_id = query_ids.pop("participant", "")
    participant_id = url_participant_id or request.form.get("participant", "").strip()
    if "resume" in request.form and not participant_id:
        return _resume_session(service, browser_id, request.form["resume"])
    has_consented = request.form.get("agreed") == service.consent_checksum
    if not has_consented and not service.session_store.find_by_participant(participant_id):
        raise InvalidRequestError("Please read this text, which may have changed, and tick the box if you agree.")
    return service.get_or_create_session(
        participant_id,
        browser_id,
        role=request.form.get("seat", ""),
        query_ids=query_ids if url_participant_id else None,
        is_new="is_new" in request.form,
    )


def _resume_session(service: StudyService, browser_id: str, game_id: str) -> ParticipantSession:
    """Return the resumable session of `browser_id`, if it is still `game_id`, the one that the form offered."""
    session = service.find_resumable_session(browser_id)
    if session is None or game_id != session.game:
        raise InvalidRequestError(
            "That game cannot be continued from this page any more. If you have an id, please type it."
        )
    return session


def _add_privacy_headers(response: Response) -> Response:
    response.headers.update({"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"})
    return response


def _handle_error(error: Exception) -> tuple[Any, int]:
    """Return the response body and status for `error`. An internal error's details are logged, and never sent."""
    if isinstance(error, InvalidRequestError):
        message = str(error)
        status = 400
    elif isinstance(error, HTTPException):
        message = "There is no game at this address. Please open the link that you were given."
        status = error.code or 400
    else:
        needs_traceback = not isinstance(error, InputError | OSError)
        logger.error(
            "A participant's request failed: %s",
            replace_unprintable_characters(str(error)),
            exc_info=error if needs_traceback else None,
        )
        message = "The study cannot go on just now. Your earlier answers are saved. Please try again soon."
        status = 503
    if request.path == "/round":
        return {"error": message}, status
    return render_template("error.html", message=message), status
