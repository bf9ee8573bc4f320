"""`task=serve` as a subprocess: load, kills, signals and a reverse proxy."""

import os
import pty
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager

import pandas as pd
import pytest
from helpers import REPOSITORY_ROOT, choose_candidate, join_study, load_episodes, load_results, wait_for_round

from benchmarks.study import find_free_port, simulate_study, start_server

pytestmark = pytest.mark.slow

NGINX_CONFIG_TEMPLATE = """
daemon off;
pid {directory}/pid;
error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path {directory};
  proxy_temp_path {directory};
  fastcgi_temp_path {directory};
  uwsgi_temp_path {directory};
  scgi_temp_path {directory};
  server {{
    listen 127.0.0.1:{port};
    proxy_set_header Host $http_host;
    location /stripped/ {{ proxy_pass {study_origin}/; }}
    location /preserved/ {{ proxy_pass {study_origin}; }}
  }}
}}
"""
# Runs its argument in an interactive shell whose controlling terminal is its stdin.
TERMINAL_SCRIPT = "import os, sys; os.login_tty(0); os.execlp('bash', 'bash', '--norc', '-ic', sys.argv[1])"


@contextmanager
def run_server(*arguments):
    """Run `task=serve` with `arguments` in a subprocess, and yield that process."""
    server = start_server(*arguments)
    try:
        yield server
    finally:
        server.terminate()
        server.communicate()


@contextmanager
def run_nginx(directory, study_url):
    """Run nginx as a reverse proxy for `study_url`, with its files in `directory`, and yield its port."""
    port = find_free_port()
    config_path = directory / "nginx.conf"
    study_origin = study_url.removesuffix("/")
    config_path.write_text(NGINX_CONFIG_TEMPLATE.format(directory=directory, port=port, study_origin=study_origin))
    with subprocess.Popen(["nginx", "-c", config_path]) as nginx:
        try:
            wait_until_exists(directory / "pid")
            yield port
        finally:
            nginx.terminate()


def wait_until_exists(path, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not path.exists():
        assert time.monotonic() < deadline, f"{path} does not exist after {timeout_seconds} s"
        time.sleep(0.05)


def can_use_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_200_concurrent_participants_lose_no_answer_in_two_kills(tmp_path):
    arguments = ["speakers=[s0,random]", "stimuli=same"]
    _, records = simulate_study(
        tmp_path, participant_count=200, round_count=3, think_seconds=0, kill_count=2, arguments=arguments
    )
    results = load_results(tmp_path)
    record_counts = Counter((record["trial"], record["speaker"]) for record in records)
    assert set(record_counts.values()) == {100}
    assert [order["finished"] for order in results["orders"]] == [100, 100]

    episodes = pd.DataFrame(records).eval("success = choice == target")
    success_by_participant = episodes.pivot_table("success", "participant", "speaker")
    expected_difference = (success_by_participant["random"] - success_by_participant["s0"]).mean()
    comparison = results["against_first_speaker"]["random"]
    assert comparison["difference"] == pytest.approx(expected_difference)
    assert comparison["ci95"][0] < comparison["difference"] < comparison["ci95"][1]
    assert comparison["participants"] == 200


def test_closing_the_terminal_writes_results_and_report(tmp_path):
    master_descriptor, slave_descriptor = pty.openpty()
    command = f"{sys.executable} {REPOSITORY_ROOT / 'run.py'} task=serve game=objects port=0 out={tmp_path}; exit"
    with (
        subprocess.Popen([sys.executable, "-c", TERMINAL_SCRIPT, command], stdin=slave_descriptor),
        open(master_descriptor, "rb", buffering=0) as terminal,
    ):
        os.close(slave_descriptor)
        while b"After a stop" not in terminal.readline():
            pass
    wait_until_exists(tmp_path / "results.json")
    assert load_results(tmp_path)["episodes"] == 0
    assert (tmp_path / "report.html").exists()


def test_open_page_continues_after_server_is_killed_and_restarted(browser_context, tmp_path):
    host = "::1" if can_use_ipv6() else "127.0.0.1"
    port = find_free_port()
    arguments = ["seat=listener", "speaker=s0", "episodes=3", f"host={host}", f"port={port}", f"out={tmp_path}"]
    with run_server(*arguments) as server:
        page = join_study(browser_context, server.address)
        choose_candidate(page, [1])
        wait_for_round(page, 2)
        server.kill()

    choose_candidate(page, [2], candidate_index=2)
    page.wait_for_selector("text=Waiting for the server")
    with run_server(*arguments):
        choose_candidate(page, [3])
        page.wait_for_selector("text=Thank you")
    assert [episode["choice"] for episode in load_episodes(tmp_path)] == [0, 2, 0]
    assert load_results(tmp_path)["finished"] == 1


@pytest.mark.skipif(not shutil.which("nginx"), reason="no nginx on PATH")
def test_study_works_behind_reverse_proxy_with_path_prefix(browser_context, tmp_path):
    run_directory = tmp_path / "run"
    with (
        run_server("game=objects", "seat=listener", "episodes=1", "port=0", f"out={run_directory}") as server,
        run_nginx(tmp_path, server.address) as proxy_port,
    ):
        assert server.address.startswith("http://127.0.0.1:")
        for prefix in ("stripped", "preserved"):
            public_url = f"http://lab.localhost:{proxy_port}/{prefix}/"  # Chromium resolves *.localhost to loopback
            page = join_study(browser_context, f"{public_url}?participant={prefix}")
            choose_candidate(page, [1])
            page.wait_for_selector("text=Thank you")
            assert page.url.startswith(public_url)
    assert load_results(run_directory)["finished"] == 2
