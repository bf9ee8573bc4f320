"""One HTTP exchange in the OpenAI-compatible chat protocol, and the classification of its response."""

import json
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any, NamedTuple

from refgame.utils.errors import InputError, replace_unprintable_characters, summarize_error

from .settings import ChatSettings

ChatRequest = dict[str, Any]  # the JSON body without `model`: `messages`, `temperature` …

# Values of `finish_reason`. Servers have many names for a normal stop, so any other value counts as one.
_FAILURE_REASONS = ("error", "abort", "aborted", "cancelled", "network_error", "insufficient_system_resource")
_TRUNCATION_REASONS = ("length", "model_length", "max_tokens", "model_context_window_exceeded", "repetition")
_FILTER_REASONS = ("content_filter", "refusal", "safety", "recitation", "sensitive")
_TRANSIENT_STATUSES = (408, 409, 429)
_MAX_ERROR_CHARACTERS = 300


class ChatAnswer(NamedTuple):
    """A model's answer. The field names are the keys of a cache file."""

    text: str
    is_cut: bool  # whether a token limit or a content filter truncated the answer


class ChatCompletion(NamedTuple):
    """An answer, and the numbers of prompt and completion tokens that the server reports for it."""

    answer: ChatAnswer
    token_counts: dict[str, int]


@dataclass
class RequestError(Exception):
    """Raised when a chat request fails, or returns no usable response."""

    description: str
    is_transient: bool = True
    status_code: int | None = None  # the HTTP status, or the `code` of an error that came with status 200
    parameter: str | None = None  # the request parameter that the server reports as the cause
    retry_after_seconds: float | None = None  # the delay that the server requests

    def __str__(self) -> str:
        return replace_unprintable_characters(self.description)[:_MAX_ERROR_CHARACTERS]


def post_request(model: str, settings: ChatSettings, request: ChatRequest) -> ChatCompletion:
    """Send `request` once, and raise `RequestError` unless the response has an answer.

    The API key is read from the environment on each call, so that no pickled agent contains it.
    """
    import openai

    api_key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise InputError("OPENAI_API_KEY must contain only printable ASCII characters; check it for curly quotes")
    completions = _get_openai_client(settings, api_key).chat.completions
    try:
        response = completions.with_raw_response.create(model=model, **request).http_response
    except openai.APIStatusError as error:
        response = error.response
    except openai.OpenAIError as error:
        raise RequestError(_redact_key(summarize_error(error), api_key)) from None

    try:
        answer, token_counts = _parse_response(response.status_code, response.text)
    except RequestError as error:
        error.description = _redact_key(error.description, api_key)
        error.retry_after_seconds = _parse_retry_after(response.headers)
        raise
    except AttributeError, TypeError, LookupError, ValueError:
        raise InputError(
            f"chat:{model} at {settings.url} did not answer in the chat protocol; chat.url often ends in /v1"
        ) from None
    if len(api_key) > 8:  # a local server's key may be any short word, which an answer may contain too
        answer = answer._replace(text=_redact_key(answer.text, api_key))
    return ChatCompletion(answer, token_counts)


@lru_cache(maxsize=4)
def _get_openai_client(settings: ChatSettings, api_key: str) -> Any:
    """Return a cached client. Its retries are off: they miss errors with status 200, and wait at most 8 seconds."""
    import openai

    return openai.OpenAI(base_url=settings.url, api_key=api_key or "none", timeout=settings.timeout, max_retries=0)


def _parse_response(status_code: int, text: str) -> ChatCompletion:
    """Return the completion in the response body `text`, or raise `RequestError` if the request failed."""
    try:
        body = json.loads(text)
    except ValueError:
        if status_code >= 300:
            return _parse_error(status_code, text)
        if text.lstrip()[:1] in ("", "{"):
            raise RequestError("the response body is incomplete") from None
        raise
    if isinstance(body, dict) and body.get("error"):
        return _parse_error(status_code, body["error"])
    if status_code >= 300 or body.get("object") == "error":
        return _parse_error(status_code, body)
    if not body["choices"]:
        raise RequestError("the response has no choices")
    choice = body["choices"][0]
    if choice.get("error"):
        return _parse_error(status_code, choice["error"])
    usage = body.get("usage") or {}
    token_counts = {name: int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens")}
    return ChatCompletion(_parse_choice(choice), token_counts)


def _parse_choice(choice: dict[str, Any]) -> ChatAnswer:
    """Return the answer in `choice`, an element of a response's `choices`. A filtered answer is empty."""
    finish_reason = str(choice.get("finish_reason")).lower()
    if finish_reason in _FAILURE_REASONS:
        raise RequestError(f"the response has finish_reason={finish_reason}")
    message = choice.get("message")
    if finish_reason in _FILTER_REASONS or (message and message.get("refusal")):
        return ChatAnswer("", is_cut=True)
    if message is None:
        raise RequestError("the response has no message")
    content = message.get("content") or ""
    if not isinstance(content, str):
        text_blocks = [block for block in content if block.get("type", "text") == "text"]
        content = "".join(block.get("text") or "" for block in text_blocks)
    text = content.encode(errors="replace").decode()  # JSON can hold lone surrogates
    return ChatAnswer(text, is_cut=finish_reason in _TRUNCATION_REASONS)


def _parse_error(status_code: int, error: Any) -> ChatCompletion:
    """Raise `RequestError`, unless `error` reports a filtered or truncated answer, which a retry would only repeat."""
    fields = error if isinstance(error, dict) else {}
    code = str(fields.get("code"))
    description = f"HTTP {status_code}: {' '.join(str(error).split())}"
    if code == "content_filter" or "model output limit was reached" in description:
        return ChatCompletion(ChatAnswer("", is_cut=True), {})
    is_transient = status_code < 300 or status_code >= 500 or status_code in _TRANSIENT_STATUSES
    if code == "insufficient_quota":
        is_transient = False
    if status_code < 300 and code.isdecimal():
        status_code = int(code)
    raise RequestError(description, is_transient, status_code, fields.get("param"))


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the positive delay in seconds that `headers` request, or None."""
    delay_seconds = math.nan
    with suppress(KeyError, ValueError):
        delay_seconds = parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    with suppress(KeyError, ValueError):
        delay_seconds = float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        delay_seconds = float(headers["retry-after-ms"]) / 1000
    return delay_seconds if delay_seconds > 0 else None


def _redact_key(text: str, api_key: str) -> str:
    """Return `text` with each occurrence of `api_key` replaced by a placeholder."""
    return text.replace(api_key, "[key]") if api_key else text
