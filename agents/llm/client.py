"""Batches of requests to a chat model: sent in parallel, counted, and cached on disk."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from threading import Event

import orjson

from refgame.utils.downloads import get_cache_directory
from refgame.utils.errors import InputError
from refgame.utils.io import read_json, write_json

from .endpoint import ChatEndpoint
from .protocol import ChatAnswer, ChatCompletion, ChatRequest
from .settings import ChatSettings

USAGE_KEYS = ("requests", "cached_answers", "prompt_tokens", "completion_tokens", "unreadable_answers")


class ChatClient:
    """Fetches a model's answers, and counts the entries of `USAGE_KEYS` in `usage`."""

    def __init__(self, model: str, settings: ChatSettings) -> None:
        if not model:
            raise InputError("chat: needs the name of a model, as in chat:llama3.2")
        if settings.url is None:
            raise InputError(f"chat:{model} needs chat.url=, the URL of its server, such as http://localhost:11434/v1")
        self.model = model
        self.settings = settings
        self.endpoint = ChatEndpoint(model, settings)
        self.usage = Counter[str]()

    def fetch_answers(self, requests: Sequence[ChatRequest]) -> list[ChatAnswer]:
        """Return an answer for each of `requests`. Raise `InputError` if one still fails after its retries."""
        paths = [self._get_cache_path(request) for request in requests]
        answers = {}
        for path in paths:
            if (answer := self._load_answer(path)) is not None:
                answers[path] = answer
        uncached_requests = {
            path: request for path, request in zip(paths, requests, strict=True) if path not in answers
        }
        self.usage.update(requests=len(uncached_requests), cached_answers=len(paths) - len(uncached_requests))
        if uncached_requests:
            answers |= self._send_requests(uncached_requests)
        return [answers[path] for path in paths]

    def _send_requests(self, requests: dict[Path, ChatRequest]) -> dict[Path, ChatAnswer]:
        """Send `requests`, which are keyed by cache path, in parallel, and return their answers under the same keys."""
        answers = {}
        cancel_event = Event()
        send_request = partial(self._send_and_cache, cancel_event=cancel_event)
        with ThreadPool(min(self.settings.parallel, len(requests))) as pool:  # daemon threads do not block Ctrl-C
            try:
                for path, completion in pool.imap_unordered(send_request, requests.items()):
                    answers[path] = completion.answer
                    self.usage.update(completion.token_counts)
            finally:
                cancel_event.set()  # after an error, the other threads stop retrying
        return answers

    def _send_and_cache(
        self, path_and_request: tuple[Path, ChatRequest], cancel_event: Event
    ) -> tuple[Path, ChatCompletion]:
        """Send one request, and write its answer to its cache path if `chat.cache` is true."""
        path, request = path_and_request
        completion = self.endpoint.send_request(request, cancel_event)
        if self.settings.cache:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_json(path, completion.answer._asdict())
        return path, completion

    def _get_cache_path(self, request: ChatRequest) -> Path:
        """Return the cache file of `request`, named by a hash of the URL, the model and the parameters.

        The hash omits `response_format`, so that a constrained and a free answer to one prompt share an entry.
        """
        parameters = {name: value for name, value in request.items() if name != "response_format"}
        digest = hashlib.sha256(orjson.dumps([self.settings.url, self.model, parameters])).hexdigest()
        return get_cache_directory() / "chat" / digest[:2] / f"{digest}.json"

    def _load_answer(self, path: Path) -> ChatAnswer | None:
        """Return the answer cached at `path`, or None if it is missing or invalid, or `chat.cache` is false."""
        if self.settings.cache:
            with suppress(FileNotFoundError, InputError, TypeError):
                return ChatAnswer(**read_json(path))
        return None
