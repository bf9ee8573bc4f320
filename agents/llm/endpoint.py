"""Retries of a request to a chat model, and fallbacks for the parameters that its server rejects."""

import random
import re
import time
from threading import Event

from refgame.utils.errors import InputError

from .protocol import ChatCompletion, ChatRequest, RequestError, post_request
from .settings import ChatSettings

# The parameters that have a fallback, in the order of trial, and how an error message refers to each.
_PARAMETER_PATTERNS = {
    "response_format": r"response.?format|json|schema|structured|grammar|guided",
    "max_tokens": r"max_tokens",
    "seed": r"\bseed\b",
    "temperature": r"temperature",
}
_REJECTION_STATUSES = (400, 404, 415, 422, 500, 501)
_MAX_CONSTRAINED_ATTEMPTS = 3  # some servers crash on `response_format`, with status 500 and no cause
_MAX_RETRY_AFTER_SECONDS = 120
# The first and the longest delay in seconds. After status 429, six retries last two minutes.
_DEFAULT_BACKOFF_SECONDS = (0.5, 8.0)
_RATE_LIMIT_BACKOFF_SECONDS = (2.0, 60.0)


class ChatEndpoint:
    """A model on a server. `rejected_parameters` persists, so that later requests are accepted at the first attempt."""

    def __init__(self, model: str, settings: ChatSettings) -> None:
        self.model = model
        self.settings = settings
        self.rejected_parameters: set[str] = set()
        self.success_count = 0

    def send_request(self, request: ChatRequest, cancel_event: Event) -> ChatCompletion:
        """Return the completion for `request`, with retries and parameter fallbacks as needed.

        Raise `InputError` on a permanent error, after `chat.retries` retries, or once `cancel_event` is set.
        """
        rejected_parameters = set(self.rejected_parameters)
        retry_count = 0
        previous_success_count = self.success_count
        while not cancel_event.is_set():
            body = _apply_fallbacks(request, rejected_parameters)
            try:
                completion = post_request(self.model, self.settings, body)
            except RequestError as error:
                if parameter := _find_rejected_parameter(error, body):
                    self._require_fallback(parameter, error)
                    rejected_parameters.add(parameter)
                    continue
                if error.status_code == 429 and self.success_count > previous_success_count:
                    retry_count = 0  # the quota was renewed, but parallel requests consumed it
                previous_success_count = self.success_count
                self._wait_for_retry(error, retry_count)
                retry_count += 1
                if error.status_code == 500 and retry_count >= _MAX_CONSTRAINED_ATTEMPTS:
                    rejected_parameters.add("response_format")
            else:
                self.rejected_parameters.update(rejected_parameters)
                self.success_count += 1
                return completion
        raise self._make_error("gave no answer: the request was cancelled")

    def _require_fallback(self, parameter: str, error: RequestError) -> None:
        """Raise `InputError` if omitting `parameter` would override the user's `chat.temperature`.

        A server that rejects `temperature` samples at 1.
        """
        temperature = self.settings.temperature
        if parameter == "temperature" and temperature not in (None, 1):
            raise self._make_error(f"rejects chat.temperature={temperature}, so leave it unset: {error}") from None

    def _wait_for_retry(self, error: RequestError, retry_count: int) -> None:
        """Sleep until the next attempt is due, or raise `InputError` if `error` must not be retried."""
        delay_seconds = error.retry_after_seconds or _compute_backoff_seconds(error, retry_count)
        can_retry = error.is_transient and retry_count < self.settings.retries
        if not can_retry or delay_seconds > _MAX_RETRY_AFTER_SECONDS:
            raise self._make_error(f"gave no answer: {error}") from None
        time.sleep(delay_seconds)

    def _make_error(self, description: str) -> InputError:
        """Return an `InputError` that names the model and the URL, followed by `description`."""
        return InputError(f"chat:{self.model} at {self.settings.url} {description}")


def _apply_fallbacks(request: ChatRequest, rejected_parameters: set[str]) -> ChatRequest:
    """Return `request` without `rejected_parameters`.

    `max_tokens` becomes `max_completion_tokens` only once it is rejected, because Ollama ignores that name.
    """
    body = {name: value for name, value in request.items() if name not in rejected_parameters}
    if "max_tokens" in rejected_parameters and "max_tokens" in request:
        body["max_completion_tokens"] = request["max_tokens"]
    return body


def _find_rejected_parameter(error: RequestError, body: ChatRequest) -> str | None:
    """Return the parameter of `body` that probably caused `error`, if it has a fallback."""
    if error.status_code not in _REJECTION_STATUSES:
        return None
    parameters = [name for name in _PARAMETER_PATTERNS if name in body]
    if error.parameter in parameters:
        return error.parameter
    for name in parameters:
        if re.search(_PARAMETER_PATTERNS[name], error.description, re.IGNORECASE):
            return name
    # Some servers name no cause. Of these parameters, `response_format` has the least support.
    return "response_format" if "response_format" in body and not error.is_transient else None


def _compute_backoff_seconds(error: RequestError, retry_count: int) -> float:
    """Return an exponential delay in seconds, with jitter that desynchronizes parallel requests."""
    first_delay, max_delay = _RATE_LIMIT_BACKOFF_SECONDS if error.status_code == 429 else _DEFAULT_BACKOFF_SECONDS
    jitter = random.SystemRandom().uniform(1.0, 1.1)  # leaves the state of a user's seeded `random` unchanged
    return min(first_delay * 2**retry_count, max_delay) * jitter
