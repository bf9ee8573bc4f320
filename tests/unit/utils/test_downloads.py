"""`fetch_file` caches a verified download, and leaves no file after a failed one."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from refgame.utils.downloads import RemoteFile, fetch_file
from refgame.utils.errors import InputError

FILE_CONTENT = b"valid"


@pytest.fixture
def response_bodies():
    """The queue of bodies with which the server of `remote_file` answers."""
    return []


@pytest.fixture
def remote_file(response_bodies, monkeypatch, tmp_path):
    """A `RemoteFile` on a loopback server, with `tmp_path` as the cache directory."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(FILE_CONTENT)))
            self.end_headers()
            self.wfile.write(response_bodies.pop(0))

    monkeypatch.setenv("REFGAME_CACHE", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/x.csv"
        yield RemoteFile("colors/x.csv", url, hashlib.sha256(FILE_CONTENT).hexdigest())
        server.shutdown()


def test_file_is_downloaded_once(remote_file, response_bodies):
    response_bodies.append(FILE_CONTENT)
    assert fetch_file(remote_file).read_bytes() == FILE_CONTENT
    assert not response_bodies
    assert fetch_file(remote_file).read_bytes() == FILE_CONTENT


@pytest.mark.parametrize("body", [FILE_CONTENT[:2], b"other"], ids=["truncated", "wrong hash"])
def test_failed_download_leaves_no_file_and_names_the_data_setting(remote_file, response_bodies, tmp_path, body):
    response_bodies.append(body)
    with pytest.raises(InputError, match="DIRECTORY/colors/x.csv .*data=DIRECTORY"):
        fetch_file(remote_file)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
