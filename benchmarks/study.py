"""Load-tests a study with simulated participants, and kills its server during the run: python -m benchmarks.study"""

import argparse
import http.client
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

RUN_SCRIPT = Path(__file__).parent.parent / "run.py"
_REQUEST_TIMEOUT_SECONDS = 180
_RETRY_DELAY_SECONDS = 0.5


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def start_server(*arguments, **popen_options):
    """Start `task=serve` with `arguments`, and return its process once it accepts connections.

    The process has two extra attributes: `address` is the participants' URL, and `progress` the experimenter's.
    """
    command = [sys.executable, RUN_SCRIPT, "task=serve", *arguments]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen_options)
    server.address = server.stdout.readline().split()[2]
    server.progress = server.stdout.readline().split()[-1]
    return server


class SimulatedParticipant:
    """A listener that sends the same requests as the study page, and retries each until it gets a response."""

    def __init__(self, name, port, think_seconds):
        self.name = name
        self.port = port
        self.think_seconds = think_seconds
        self.rng = random.Random(name)
        self.answers = []  # (message, choice) of each round
        self.latencies = []  # seconds from sending an answer to receiving the next round, if no request was retried
        self.has_retried = False

    def play_game(self):
        time.sleep(self.rng.uniform(0, self.think_seconds))
        query = self.send_request("POST", f"/?PROLIFIC_PID={self.name}").partition("?")[2]
        round_path = f"/round?{query}"
        state = self.send_request("GET", round_path)
        while "done" not in state:
            time.sleep(self.rng.uniform(0.5, 1.5) * self.think_seconds)
            choice = self.rng.randrange(len(state["candidates"]))
            start_time = time.perf_counter()
            self.has_retried = False
            self.send_request("POST", round_path, {"step": state["step"], "answer": choice, "milliseconds": 1})
            self.answers.append((state["message"], choice))
            state = self.send_request("GET", round_path)
            if not self.has_retried:
                self.latencies.append(time.perf_counter() - start_time)

    def send_request(self, method, path, body=None):
        """Return the response's redirect location, or else its JSON content."""
        for _ in range(int(_REQUEST_TIMEOUT_SECONDS / _RETRY_DELAY_SECONDS)):
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_REQUEST_TIMEOUT_SECONDS)
            try:
                connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
                response = connection.getresponse()
                content = response.read()
                if response.status < 400:
                    return response.getheader("Location") or json.loads(content)
                raise RuntimeError(f"{self.name} got status {response.status} for {method} {path}: {content}")
            except OSError, http.client.HTTPException, json.JSONDecodeError:
                self.has_retried = True
                time.sleep(_RETRY_DELAY_SECONDS)
            finally:
                connection.close()
        raise TimeoutError(f"{self.name} got no response to {method} {path}")


def simulate_study(output_directory, participant_count, round_count, think_seconds, kill_count, arguments):
    """Run a study, assert that it recorded exactly the submitted answers, and return its participants and records.

    Args:
        output_directory: the study's `out=`.
        participant_count: how many play concurrently.
        round_count: rounds per participant.
        think_seconds: the mean delay before each answer.
        kill_count: how often the server is killed and restarted.
        arguments: more command-line arguments of `task=serve`.
    """
    port = find_free_port()
    arguments = [*arguments, "seat=listener", f"episodes={round_count}", f"port={port}", f"out={output_directory}"]
    server = start_server(*arguments, stderr=subprocess.DEVNULL)
    participants = [SimulatedParticipant(f"p{index}", port, think_seconds) for index in range(participant_count)]
    with ThreadPoolExecutor(participant_count) as executor:
        try:
            futures = [executor.submit(participant.play_game) for participant in participants]
            for kill_number in range(1, kill_count + 1):
                answer_threshold = participant_count * round_count * kill_number / (kill_count + 2)
                while sum(len(participant.answers) for participant in participants) < answer_threshold:
                    assert not all(future.done() for future in futures), [future.result() for future in futures]
                    time.sleep(0.01)
                server.kill()
                server.communicate()
                server = start_server(*arguments, stderr=subprocess.DEVNULL)
            for future in futures:
                future.result()
        finally:
            server.terminate()
            server.communicate()

    records = [json.loads(line) for line in Path(output_directory, "episodes.jsonl").read_text().splitlines()]
    actual = [(record["participant"], record["trial"], record["message"], record["choice"]) for record in records]
    expected = []
    for participant in participants:
        expected += [(participant.name, trial, *answer) for trial, answer in enumerate(participant.answers, 1)]
    assert sorted(actual) == sorted(expected)
    assert len(actual) == participant_count * round_count
    return participants, records


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    print(f"{'stimuli':<8} {'delay':>8} {'kills':>6} {'rounds':>7} {'orders':>9} {'median':>9} {'95%':>9} {'max':>9}")
    for stimuli, think_seconds, kill_count in (("same", 3, 2), ("own", 3, 2), ("same", 0, 0), ("own", 0, 0)):
        arguments = ["speakers=[s1,tuned]", f"stimuli={stimuli}"]
        with tempfile.TemporaryDirectory() as directory:
            participants, records = simulate_study(
                directory, options.people, options.rounds, think_seconds, kill_count, arguments
            )
        order_counts = Counter(record["order"] for record in records if record["trial"] == 1)
        orders = "/".join(map(str, order_counts.values()))
        latencies = [latency for participant in participants for latency in participant.latencies]
        percentiles = " ".join(f"{1000 * seconds:>6,.0f} ms" for seconds in np.percentile(latencies, [50, 95, 100]))
        conditions = f"{stimuli:<8} {think_seconds:>6} s {kill_count:>6}"
        print(f"{conditions} {len(records):>7,} {orders:>9} {percentiles}", flush=True)


if __name__ == "__main__":
    main()
