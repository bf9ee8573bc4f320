"""Serves a study with Waitress, directly or behind a reverse proxy."""

import ipaddress
import logging
import secrets
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import torch
import waitress
from werkzeug.exceptions import BadRequest

from refgame.games import InputError

from .pages import MAX_REQUEST_BYTES, make_app
from .service import StudyService, logger

_THREAD_COUNT = 16  # most are blocked on the disk or on a chat model
_MAX_CONNECTIONS = 500  # further connections are queued; the limit on Windows is 512
_IDLE_TIMEOUT_SECONDS = 30  # after which an inactive connection is closed


def create_server_socket(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host` and `port`. An IPv6 `host` may be in square brackets."""
    host = host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on host={host} port={port}: {error.strerror}") from None


def serve_study(service: StudyService, server_socket: socket.socket, resume_argument: str) -> None:
    """Serve `service` on `server_socket` until Ctrl-C. `resume_argument` is the `out=` to print for a restart."""
    host, port, *_ = server_socket.getsockname()
    url_host = f"[{host}]" if ":" in host else host
    base_url = f"http://{url_host}:{port}/"
    progress_key = secrets.token_urlsafe(12)
    loopback_port = port if ipaddress.ip_address(host).is_loopback else None
    server = waitress.create_server(
        wrap_proxy_middleware(make_app(service, progress_key), loopback_port),
        sockets=[server_socket],
        threads=_THREAD_COUNT,
        connection_limit=_MAX_CONNECTIONS,
        channel_timeout=_IDLE_TIMEOUT_SECONDS,
        max_request_body_size=MAX_REQUEST_BYTES,
        asyncore_use_poll=True,
    )
    torch.set_num_threads(1)  # otherwise each request thread would start its own intra-op thread pool
    # Waitress's main thread busy-waits while a response is partly written, and would starve the request threads.
    sys.setswitchinterval(1e-4)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    logger.setLevel(logging.INFO)
    with suppress(KeyboardInterrupt):  # Waitress catches it only after its loop has started
        print(f"Play at {base_url} (Ctrl-C ends). Rounds go to {service.episodes_path}")
        print(f"Progress, for you alone: {base_url}progress?key={progress_key}")
        print(f"After a stop, everyone goes on if you run the same command with {resume_argument}", flush=True)
        server.run()


def wrap_proxy_middleware(app: Callable, loopback_port: int | None) -> Callable:
    """Wrap the WSGI `app` so that it ignores any path prefix and rejects DNS rebinding.

    `loopback_port` is the server's port if it listens on a loopback address; with None, any `Host` is accepted. A
    rebinding page resolves its own host name to loopback, so its `Host` header has that port. A proxy's has another.
    """

    def handle_request(environ: dict[str, Any], start_response: Callable) -> Any:
        if loopback_port and _is_dns_rebinding(environ.get("HTTP_HOST", "localhost"), loopback_port):
            error_response = BadRequest("Open this page as localhost, or through a proxy that has another port.")
            return error_response(environ, start_response)
        last_segment = environ["PATH_INFO"].rpartition("/")[2]
        return app(environ | {"PATH_INFO": f"/{last_segment}"}, start_response)

    return handle_request


def _is_dns_rebinding(host_header: str, loopback_port: int) -> bool:
    """Return whether `host_header` is malformed, or names `loopback_port` on a host that is not loopback."""
    try:
        url = urlsplit(f"//{host_header}")
        if (url.port or 80) != loopback_port or url.hostname == "localhost":
            return False
        return not ipaddress.ip_address(url.hostname or "").is_loopback
    except ValueError:  # an invalid port, or a domain name
        return True
