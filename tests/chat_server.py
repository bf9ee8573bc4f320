"""A mock OpenAI-compatible server on loopback, whose responses a test defines."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Response(NamedTuple):
    body: object  # bytes are sent unchanged, anything else as JSON
    status: int = 200
    retry_after: str | None = None
    content_type: str = "application/json"


class Disconnect(NamedTuple):
    """Instead of a `Response`: close the connection after `delay_seconds`, without sending anything."""

    delay_seconds: float = 0


def make_completion(content, finish_reason="stop", **message_fields):
    choice = {"message": {"content": content, **message_fields}, "finish_reason": finish_reason}
    return Response({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 2}})


def make_error(status, message, **error_fields):
    return Response({"error": {"message": message, **error_fields}}, status)


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.requests.append(request)
            self.server.authorization_headers.add(self.headers["Authorization"])
            queue = self.server.queued_responses
            response = (queue.pop(0) if queue else None) or self.server.respond(request)
        self.server.simulate_latency()
        if isinstance(response, Disconnect):
            time.sleep(response.delay_seconds)
        else:
            self.write_response(response)

    def write_response(self, response):
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        if response.retry_after is not None:
            self.send_header("Retry-After", response.retry_after)
        self.end_headers()
        self.wfile.write(response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode())

    def log_message(self, *_):
        pass


class ChatServer(ThreadingHTTPServer):
    """Sends `queued_responses` in order; `respond(request)` for an entry that is None, and when the queue is empty."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.lock = threading.Lock()
        self.requests = []
        self.queued_responses = []
        self.respond = lambda request: make_completion("2")
        self.authorization_headers = set()
        self.latency_seconds = 0
        self.concurrency = 0
        self.max_concurrency = 0

    def simulate_latency(self):
        """Sleep for `latency_seconds`, and record in `max_concurrency` how many requests did so at the same time."""
        if not self.latency_seconds:
            return
        with self.lock:
            self.concurrency += 1
            self.max_concurrency = max(self.max_concurrency, self.concurrency)
        time.sleep(self.latency_seconds)
        with self.lock:
            self.concurrency -= 1


@contextmanager
def run_chat_server():
    with ChatServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
